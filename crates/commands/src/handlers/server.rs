//! Commands about the server as a whole.

use super::prelude::*;

declare! { Server:
    /// Returns the Unix time in seconds and microseconds.
    "time" 1 [FAST LOADING] [] => Data(time);
}

fn time(cx: &mut Context, _: Args) -> Result<()> {
    let time = cx.told_time.unwrap_or_else(|| cx.services().host.wall_time());
    cx.told_time = cx.is_atomic.then_some(time);
    cx.reply.array(2);
    cx.reply.bulk_integer(time.as_secs());
    cx.reply.bulk_integer(time.subsec_micros());
    Ok(())
}
