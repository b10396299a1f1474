//! The connections that MIGRATE makes to other servers. Each is kept for a while, for the next call.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::time::{Duration, Instant};

use engine::{Dialer, Engine, ExchangeError, Target};
use resp::Reply;

use crate::replica::{Connection, MAX_LINE};

const KEPT_FOR: Duration = Duration::from_secs(10);
const MOST_KEPT: usize = 16;

struct Kept<'e> {
    target: Target,
    connection: BufReader<Connection<'e>>,
    used_at: Instant,
}

pub struct Targets<'e> {
    engine: &'e Engine,
    /// The most recently used is last.
    kept: Vec<Kept<'e>>,
}

impl<'e> Targets<'e> {
    pub fn new(engine: &'e Engine) -> Self {
        Self { engine, kept: Vec::new() }
    }

    fn connect(&mut self, target: &Target, timeout: Duration) -> Result<BufReader<Connection<'e>>, ExchangeError> {
        let kept = self.kept.extract_if(.., |kept| kept.target == *target).next();
        if let Some(Kept { mut connection, .. }) = kept
            && connection.get_mut().resume()
        {
            connection.get_mut().patience = Some(timeout);
            return Ok(connection);
        }
        let (engine, uses_tls) = (self.engine, self.engine.settings().tls_cluster);
        let is_wanted = Box::new(move || !engine.replication().is_stopping());
        let opened = Connection::open_with(engine, &target.address, uses_tls, Some(timeout), is_wanted);
        let mut connection = BufReader::new(opened.or(Err(ExchangeError::Connecting))?);
        // Nothing is sent before these have worked, or keys could land in the wrong database.
        for command in &target.greeting {
            connection.get_mut().send(&replication::encode(command)).or(Err(ExchangeError::Writing))?;
            match read_line(&mut connection).or(Err(ExchangeError::Reading))? {
                line if line == b"+OK" => {}
                line => return Err(ExchangeError::Refused(line)),
            }
        }
        Ok(connection)
    }
}

fn read_line(connection: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    connection.take(MAX_LINE).read_until(b'\n', &mut line)?;
    line.strip_suffix(b"\r\n").map(Vec::from).ok_or(ErrorKind::InvalidData.into())
}

impl Dialer for Targets<'_> {
    fn exchange(
        &mut self,
        target: &Target,
        timeout: Duration,
        (requests, count): (&Reply, usize),
        hear: &mut dyn FnMut(&[u8]),
    ) -> Result<(), ExchangeError> {
        let (mut connection, mut is_sent) = (self.connect(target, timeout)?, true);
        requests.for_each_piece(|piece| is_sent = is_sent && connection.get_mut().send(piece).is_ok());
        if !is_sent {
            return Err(ExchangeError::Writing);
        }
        for _ in 0..count {
            let line = read_line(&mut connection).or(Err(ExchangeError::Reading))?;
            // Any other reply may have more lines, which must not be taken for the answers about other keys.
            if !matches!(line.first(), Some(b'+' | b'-')) {
                return Err(ExchangeError::Refused(line));
            }
            hear(&line);
        }
        self.kept.drain(..self.kept.len().saturating_sub(MOST_KEPT - 1));
        self.kept.push(Kept { target: target.clone(), connection, used_at: Instant::now() });
        Ok(())
    }

    fn close_idle(&mut self) {
        self.kept.retain(|kept| kept.used_at.elapsed() < KEPT_FOR);
    }
}
