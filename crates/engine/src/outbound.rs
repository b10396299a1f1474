//! Runs the [calls that wait for another server](commands::outbound), one at a time, on a thread that is no loop.

use std::time::Duration;

use commands::outbound::{Dialer, ExchangeError, OutboundCall, Target};
use resp::Reply;
use services::Conditions;

use crate::engine::Engine;
use crate::link::runner_for;

const BETWEEN_CLEANUPS: Duration = Duration::from_secs(5);
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(5);

pub type NewDialer = for<'e> fn(&'e Engine) -> Box<dyn Dialer + 'e>;

/// The host's dialer, which is made only if it is used.
pub struct LazyDialer<'e> {
    engine: &'e Engine,
    made: Option<Box<dyn Dialer + 'e>>,
}

impl<'e> LazyDialer<'e> {
    #[inline]
    pub fn new(engine: &'e Engine) -> Self {
        Self { engine, made: None }
    }
}

impl Dialer for LazyDialer<'_> {
    fn exchange(
        &mut self,
        target: &Target,
        timeout: Duration,
        requests: (&Reply, usize),
        hear: &mut dyn FnMut(&[u8]),
    ) -> Result<(), ExchangeError> {
        let new_dialer = self.engine.new_dialer.get().ok_or(ExchangeError::Connecting)?;
        self.made.get_or_insert_with(|| new_dialer(self.engine)).exchange(target, timeout, requests, hear)
    }

    fn close_idle(&mut self) {
        self.made.iter_mut().for_each(|dialer| dialer.close_idle());
    }
}

impl Engine {
    /// Without this, no other server can be reached.
    pub fn dial_with(&self, new_dialer: NewDialer) {
        self.new_dialer.get_or_init(|| new_dialer);
    }

    /// Returns once the server is stopping.
    pub fn serve_outbound_calls(&self) {
        let dialer = &mut LazyDialer::new(self);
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
