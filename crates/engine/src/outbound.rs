//! Runs the [calls that wait for another server](commands::outbound), one at a time, on a thread that is no loop.

use std::time::Duration;

use commands::outbound::{Dialer, OutboundCall};
use services::Conditions;

use crate::engine::Engine;
use crate::link::runner_for;

const BETWEEN_CLEANUPS: Duration = Duration::from_secs(5);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(5);

impl Engine {
    /// Returns once the server is stopping.
    pub fn serve_outbound_calls(&self, dialer: &mut dyn Dialer) {
        loop {
            match self.server.outbound.next(self.services(), BETWEEN_CLEANUPS) {
                Some(call) => self.serve_outbound(call, dialer),
                None if self.services().conditions().contains(Conditions::STOPPING) => return,
                None => {}
            }
            dialer.close_idle();
        }
    }

    fn serve_outbound(&self, mut call: OutboundCall, dialer: &mut dyn Dialer) {
        let mut runner = runner_for(self);
        let reply = loop {
            runner.wait_for_leases(&call.shards(&self.server));
            let (shards, env) = runner.leased();
            if let Some(reply) = call.run(&self.server, shards, env, dialer) {
                break reply;
            }
            runner.release();
            self.services().host.sleep(BETWEEN_ATTEMPTS);
        };
        runner.finish_step();
        while !runner.unserved.is_empty() {
            let shards = std::mem::take(&mut runner.unserved);
            runner.wait_for_leases(&shards);
            runner.finish_step();
        }
        runner.release();
        call.answer(reply);
    }
}
