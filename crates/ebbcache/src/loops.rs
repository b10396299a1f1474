//! The two backends that run a shard loop. They differ only in how they wait.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{anyhow, bail};
use engine::{Engine, ShardId, Worker};
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use glommio::timer::sleep;
use glommio::{LocalExecutor, LocalExecutorBuilder};
use mio::Poll;
use settings::IoBackend;

use crate::socket::Epoll;

/// glommio locks this much memory for file I/O, of which we do none. Its default is 10 MiB.
const IO_MEMORY: usize = 64 << 10;
const RING_DEPTH: usize = 16;
/// Parking the executor takes several system calls and a barrier on every core, more than a request costs. So while
/// requests come at least this often, the loop waits for the next on its descriptor.
const LINGER: Duration = Duration::from_millis(50);

fn executor() -> anyhow::Result<LocalExecutor> {
    LocalExecutorBuilder::default()
        .io_memory(IO_MEMORY)
        .ring_depth(RING_DEPTH)
        .make()
        .map_err(|error| anyhow!("{error}"))
}

pub enum Backend {
    Glommio(Box<LocalExecutor>),
    Epoll,
}

impl Backend {
    /// Sets up the calling thread's backend. With `auto`, also returns why io_uring was refused.
    pub fn new(choice: IoBackend) -> anyhow::Result<(Self, Option<String>)> {
        match (choice, (choice != IoBackend::Epoll).then(executor)) {
            (_, Some(Ok(executor))) => Ok((Self::Glommio(Box::new(executor)), None)),
            (IoBackend::Glommio, Some(Err(error))) => {
                bail!("io-backend glommio needs io_uring, which is refused: {error}")
            }
            (_, refusal) => Ok((Self::Epoll, refusal.and_then(Result::err).map(|error| error.to_string()))),
        }
    }

    /// Runs a shard loop until the server stops.
    pub fn run(self, engine: &Engine, home: ShardId, poll: Poll) {
        let descriptor = poll.as_raw_fd();
        let mut worker = Worker::new(engine, home, Box::new(Epoll::new(poll)));
        let Self::Glommio(executor) = self else {
            while let Some(wait) = worker.turn() {
                worker.poll(wait);
            }
            return;
        };
        // Awaiting one descriptor for all connections costs far less than a task and a ring entry for each.
        executor.run(async {
            let epoll = PollableFd::new(descriptor).expect("the executor is running");
            let mut is_active = false;
            while let Some(wait) = worker.turn() {
                let linger = if is_active { wait.min(LINGER) } else { Duration::ZERO };
                is_active = worker.poll(linger) || (is_active && wait < LINGER);
                if !is_active && wait > linger {
                    async { epoll.readable().await.expect("io_uring can poll") }.or(sleep(wait - linger)).await;
                    is_active = worker.poll(Duration::ZERO);
                }
            }
        });
    }
}
