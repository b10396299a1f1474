//! How far the target of a move has got, as its source can tell from the offsets that it acknowledges.

use std::time::Duration;

use cluster::{Hold, Link, MoveId};

use crate::engine::Engine;

/// A target that answers this quickly is close behind. One that never does is given a twentieth of the time so far on top.
const PROMPT: Duration = Duration::from_millis(15);

pub struct Export {
    pub id: MoveId,
    /// The uptime at which the target had loaded its snapshot.
    online_at: Option<Duration>,
    /// An offset that it has been asked to acknowledge, when, and under which hold.
    question: Option<(u64, Duration, Option<Hold>)>,
}

impl Export {
    pub fn new(id: MoveId) -> Self {
        Self { id, online_at: None, question: None }
    }

    /// Whether it is worth looking again within a millisecond.
    pub fn is_ending(&self) -> bool {
        self.online_at.is_some()
    }

    /// `hold` must be in force.
    pub fn look(&mut self, engine: &Engine, hold: Option<Hold>) -> Link {
        let (services, uptime) = (engine.services(), engine.services().host.uptime());
        let is_quiet = engine.replication().unsettled().is_none();
        services.replicas.with_feed(&services.budget, |feed| {
            let Some(target) = feed.importer(self.id.0, uptime) else { return Link::Absent };
            if !target.is_online {
                return Link::Behind;
            }
            let patience = PROMPT + (uptime - *self.online_at.get_or_insert(uptime)) / 20;
            self.question.take_if(|question| question.2 != hold);
            match (self.question, hold) {
                (Some((offset, ..)), Some(hold)) if target.acked >= offset => return Link::Drained(hold),
                (Some((offset, asked_at, _)), None) if target.acked >= offset => {
                    self.question = None;
                    return if uptime - asked_at <= patience { Link::Close } else { Link::Behind };
                }
                // An offset that is paused for a failover must stand still.
                (None, _) if (is_quiet || hold.is_none()) && !services.is_paused() => {
                    self.question = Some((feed.demand_acks(), uptime, hold));
                }
                _ => {}
            }
            Link::Behind
        })
    }
}
