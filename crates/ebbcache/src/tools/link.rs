//! A blocking connection to a server.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::prelude::*;
use redis_protocol::resp2::decode::decode;
use redis_protocol::resp2::types::OwnedFrame;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use socket2::SockRef;

use crate::tls::{self, Trust};

/// Far more than INFO gives with the most shards.
const MAX_REPLY: usize = 16 << 20;

#[derive(Default)]
pub struct Target {
    host: String,
    port: u16,
    socket: Option<PathBuf>,
    user: Option<String>,
    /// Tried in turn, since the server may not have seen the newest yet.
    passwords: Vec<Vec<u8>>,
    timeout: Duration,
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    server_name: Option<String>,
}

/// The lines of a password's text, as `requirepass-file` reads them, then the whole, as `requirepass` does.
fn passwords_in(text: &[u8]) -> Vec<Vec<u8>> {
    let mut passwords: Vec<_> =
        settings::lines(text).chain([text]).filter(|it| !it.is_empty()).map(Vec::from).collect();
    passwords.dedup();
    passwords
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Target {
    pub fn from_args(args: Vec<OsString>) -> Result<Self> {
        let variables = ["EBBCACHE_PASSWORD", "REDISCLI_AUTH"].into_iter();
        let password = variables.filter_map(std::env::var_os).find(|password| !password.is_empty());
        let passwords = passwords_in(password.unwrap_or_default().as_encoded_bytes());
        let (host, timeout) = ("127.0.0.1".into(), Duration::from_secs(3));
        let (mut target, mut args) =
            (Self { host, port: 6379, passwords, timeout, ..Self::default() }, lexopt::Parser::from_args(args));
        let mut wants_tls = false;
        while let Some(arg) = args.next()? {
            match arg {
                Short('h') | Long("host") => target.host = args.value()?.string()?,
                Short('p') | Long("port") => target.port = args.value()?.parse()?,
                Short('s') | Long("socket") => target.socket = Some(args.value()?.into()),
                Long("user") => target.user = Some(args.value()?.string()?),
                Short('a') | Long("pass") => target.passwords = passwords_in(args.value()?.as_encoded_bytes()),
                Long("password-file") => target.passwords = passwords_in(&read(args.value()?.as_ref())?),
                Long("tls") => wants_tls = true,
                Long("timeout") => target.timeout = Duration::try_from_secs_f64(args.value()?.parse()?)?,
                Long("cacert") => target.authorities = Some(args.value()?.into()),
                Long("cert") => target.certificate = Some(args.value()?.into()),
                Long("key") => target.key = Some(args.value()?.into()),
                Long("sni") => target.server_name = Some(args.value()?.string()?),
                _ => bail!("{}; see --help", arg.unexpected()),
            }
        }
        ensure!(!target.timeout.is_zero(), "--timeout must be more than 0");
        ensure!(target.certificate.is_some() == target.key.is_some(), "--cert and --key go together");
        ensure!(
            target.authorities.is_some() || !(wants_tls || target.key.is_some() || target.server_name.is_some()),
            "TLS needs --cacert"
        );
        ensure!(target.authorities.is_none() || target.socket.is_none(), "a Unix socket has no TLS");
        ensure!(target.user.is_none() || !target.passwords.is_empty(), "--user needs a password");
        Ok(target)
    }

    /// For people.
    pub fn name(&self) -> String {
        self.socket.as_ref().map_or_else(|| format!("{}:{}", self.host, self.port), |path| path.display().to_string())
    }

    fn connect(&self) -> Result<Box<dyn Duplex>> {
        if let Some(path) = &self.socket {
            return Ok(Box::new(self.with_timeouts(UnixStream::connect(path)?)?));
        }
        let addresses = (self.host.as_str(), self.port).to_socket_addrs()?;
        let mut attempts = addresses.map(|address| TcpStream::connect_timeout(&address, self.timeout));
        let first = attempts.next().context("the name has no address")?;
        let stream = self.with_timeouts(first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?)?;
        Ok(match &self.authorities {
            Some(authorities) => Box::new(StreamOwned::new(self.tls(authorities)?, stream)),
            None => Box::new(stream),
        })
    }

    fn with_timeouts<S: std::os::fd::AsFd>(&self, stream: S) -> Result<S> {
        SockRef::from(&stream).set_read_timeout(Some(self.timeout))?;
        SockRef::from(&stream).set_write_timeout(Some(self.timeout))?;
        Ok(stream)
    }

    fn tls(&self, authorities: &Path) -> Result<ClientConnection> {
        let trust = Arc::new(Trust::new(&[(authorities.into(), read(authorities)?)])?);
        let builder =
            ClientConfig::builder_with_provider(tls::provider().into()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(trust.clone());
        let config = match self.certificate.as_ref().zip(self.key.as_ref()) {
            Some((chain, key)) => {
                let identity = tls::identity(("--cert", &read(chain)?), ("--key", &read(key)?), None, &trust)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(ClientConnection::new(config.into(), self.server_name.as_ref().unwrap_or(&self.host).clone().try_into()?)?)
    }
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

pub struct Link(Box<dyn Duplex>);

impl Link {
    pub fn open(target: &Target) -> Result<Self> {
        let mut link = Self(target.connect().with_context(|| format!("cannot connect to {}", target.name()))?);
        let mut refusals = Vec::new();
        let is_admitted = target.passwords.iter().any(|password| {
            // twemproxy knows only the form without a user.
            let words = ["AUTH"].into_iter().chain(target.user.as_deref()).map(str::as_bytes).chain([&password[..]]);
            link.call(&words.collect::<Vec<_>>()).map_err(|error| refusals.push(error)).is_ok()
        });
        if !is_admitted && !refusals.is_empty() {
            return Err(refusals.remove(0));
        }
        Ok(link)
    }

    /// An error reply is an error.
    pub fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Result<OwnedFrame> {
        self.ask(words)?.map_err(anyhow::Error::msg)
    }

    /// The inner error is the server's refusal. After the outer one, the link is of no more use.
    pub fn ask(&mut self, words: &[impl AsRef<[u8]>]) -> Result<Result<OwnedFrame, String>> {
        let (mut request, mut input, mut piece) = (resp::Reply::default(), Vec::new(), [0; 16 << 10]);
        request.bulks(words);
        self.0.write_all(request.make_contiguous())?;
        self.0.flush()?;
        loop {
            let len = self.0.read(&mut piece).map_err(|error| match error.kind() {
                std::io::ErrorKind::WouldBlock => anyhow!("the server did not answer in time"),
                _ => error.into(),
            })?;
            ensure!(len > 0, "the server closed the connection");
            ensure!(input.len() < MAX_REPLY, "the reply is too long");
            input.extend_from_slice(&piece[..len]);
            match decode(&input).context("the reply is not RESP")? {
                Some((OwnedFrame::Error(text), _)) => return Ok(Err(text.escape_debug().to_string())),
                Some((frame, _)) => return Ok(Ok(frame)),
                None => {}
            }
        }
    }

    pub fn text(&mut self, words: &[&str]) -> Result<String> {
        match self.call(words)? {
            OwnedFrame::SimpleString(text) | OwnedFrame::BulkString(text) => Ok(String::from_utf8_lossy(&text).into()),
            _ => bail!("the answer to {} is not text", words[0]),
        }
    }
}
