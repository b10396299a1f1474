//! TLS on both backends, with certificates made here.

mod trust;

use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion};
use tempfile::TempDir;
use testkit::{PATIENCE, Port, Server, encode, wait_until};

type Link = StreamOwned<ClientConnection, TcpStream>;

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        Self::lasting(name, Duration::from_secs(3600))
    }

    fn lasting(name: &str, time: Duration) -> Self {
        let mut params = CertificateParams::default();
        params.not_after = (SystemTime::now() + time).into();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &self.0).unwrap(), key)
    }

    /// Writes a secret and points `current` at it in one step, as the kubelet does.
    fn mount(&self, root: &Path, version: &str) {
        let ((certificate, key), directory) = (self.issue(), root.join(version));
        fs::create_dir(&directory).unwrap();
        for (name, pem) in [("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem()), ("ca.crt", self.0.pem())]
        {
            fs::write(directory.join(name), pem).unwrap();
        }
        std::os::unix::fs::symlink(directory, root.join("next")).unwrap();
        fs::rename(root.join("next"), root.join("current")).unwrap();
    }
}

struct Fixture {
    server: Server,
    port: Port,
    authority: Authority,
    secrets: TempDir,
}

impl Fixture {
    fn start(flags: &str) -> Self {
        let (port, authority, secrets) = (Port::reserve(), Authority::new("first"), TempDir::new().unwrap());
        authority.mount(secrets.path(), "1");
        let (at, number) = (secrets.path().join("current").display().to_string(), port.number());
        let files = format!("--tls-cert-file {at}/tls.crt --tls-key-file {at}/tls.key --tls-ca-cert-file {at}/ca.crt");
        Self {
            server: crate::start(&format!("--shards 2 --tls-port {number} {files} {flags}")),
            port,
            authority,
            secrets,
        }
    }

    fn connect(&self) -> Link {
        self.connect_with(&self.authority, Some(&self.authority), &TLS13)
    }

    fn connect_with(
        &self,
        trusted: &Authority,
        signer: Option<&Authority>,
        version: &'static SupportedProtocolVersion,
    ) -> Link {
        self.connect_as(&client_config(trusted, signer, version))
    }

    fn connect_as(&self, config: &Arc<ClientConfig>) -> Link {
        StreamOwned::new(ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap(), self.dial())
    }

    fn dial(&self) -> TcpStream {
        let socket = TcpStream::connect(self.port.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket
    }
}

fn client_config(
    trusted: &Authority,
    signer: Option<&Authority>,
    version: &'static SupportedProtocolVersion,
) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.0.der().clone()).unwrap();
    #[allow(deprecated, reason = "the server uses the same")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_root_certificates(roots);
    let config = match signer.map(Authority::issue) {
        Some((certificate, key)) => {
            let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
            builder.with_client_auth_cert(vec![certificate.der().clone()], key).unwrap()
        }
        None => builder.with_no_client_auth(),
    };
    config.into()
}

fn exchange(link: &mut Link, request: &[u8], expected: &[u8]) -> io::Result<()> {
    let mut reply = vec![0; expected.len()];
    link.write_all(request)?;
    link.read_exact(&mut reply)?;
    assert!(reply == expected, "got {}", reply[..reply.len().min(200)].escape_ascii());
    Ok(())
}

fn ping(link: &mut Link) -> io::Result<()> {
    exchange(link, b"PING\r\n", b"+PONG\r\n")
}

#[test]
fn carries_large_values_and_long_pipelines_and_says_goodbye() {
    for version in [&TLS13, &TLS12] {
        let fixture = Fixture::start("");
        let mut link = fixture.connect_with(&fixture.authority, Some(&fixture.authority), version);
        let value: Vec<u8> = (0..1_000_003_u32).map(|index| (index % 251) as u8).collect();
        exchange(&mut link, &encode([b"SET", b"big", &value[..]]), b"+OK\r\n").unwrap();
        // Far more than the sockets hold, so records are left half sent.
        link.write_all(&b"GET big\r\nPING\r\n".repeat(12)).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        exchange(&mut link, b"", &[b"$1000003\r\n", &value[..], b"\r\n+PONG\r\n"].concat().repeat(12)).unwrap();
        exchange(&mut link, &b"PING\r\n".repeat(20_000), &b"+PONG\r\n".repeat(20_000)).unwrap();
        if version == &TLS13 {
            link.conn.refresh_traffic_keys().unwrap();
        }
        exchange(&mut link, b"QUIT\r\n", b"+OK\r\n").unwrap();
        assert_eq!(link.read(&mut [0]).expect("close_notify comes before the end"), 0);
    }
}

#[test]
fn waits_for_the_rest_of_a_record_and_answers_a_client_that_has_said_goodbye() {
    let fixture = Fixture::start("");
    let (mut link, mut records) = (fixture.connect(), Vec::new());
    ping(&mut link).unwrap();
    link.conn.writer().write_all(b"PING\r\n").unwrap();
    link.conn.send_close_notify();
    link.conn.write_tls(&mut records).unwrap();
    for piece in records.chunks(7) {
        link.sock.write_all(piece).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut rest = String::new();
    link.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "+PONG\r\n");
}

#[test]
fn client_certificates_and_versions_follow_the_settings() {
    let (fixture, stranger) = (Fixture::start(""), Authority::new("stranger"));
    let admits = |signer, version| ping(&mut fixture.connect_with(&fixture.authority, signer, version)).is_ok();
    for (mode, expected) in [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])] {
        fixture.server.client().check(&format!("CONFIG SET tls-auth-clients {mode}"), "+OK");
        assert_eq!([Some(&fixture.authority), None, Some(&stranger)].map(|it| admits(it, &TLS13)), expected, "{mode}");
    }
    fixture
        .server
        .client()
        .check("CONFIG SET tls-protocols TLSv1.3 tls-ciphersuites TLS_CHACHA20_POLY1305_SHA256", "+OK");
    assert!(!admits(None, &TLS12));
    let mut link = fixture.connect();
    ping(&mut link).unwrap();
    assert_eq!(
        link.conn.negotiated_cipher_suite().unwrap().suite(),
        rustls::CipherSuite::TLS13_CHACHA20_POLY1305_SHA256
    );
}

#[test]
fn reloads_changed_files_and_keeps_the_old_ones_for_bad() {
    let (fixture, second) = (Fixture::start(""), Authority::new("second"));
    let mut before = fixture.connect();
    ping(&mut before).unwrap();
    second.mount(fixture.secrets.path(), "2");
    let ping_second = || ping(&mut fixture.connect_with(&second, Some(&second), &TLS13));
    wait_until("the new certificate is served", || ping_second().is_ok());
    ping(&mut before).unwrap();

    fs::write(fixture.secrets.path().join("current/tls.key"), second.issue().1.serialize_pem()).unwrap();
    wait_until("the mismatch is logged", || fixture.server.log().contains("not a usable pair"));
    let mut client = fixture.server.client();
    client.check("CONFIG SET hz 20", "+OK");
    assert!(client.run("CONFIG SET tls-cert-file missing.crt").text().contains("cannot read missing.crt"));
    ping_second().unwrap();

    let first = fixture.secrets.path().join("1").display().to_string();
    client.check(&format!("CONFIG SET tls-cert-file {first}/tls.crt tls-key-file {first}/tls.key"), "+OK");
    ping(&mut fixture.connect_with(&fixture.authority, Some(&second), &TLS13)).unwrap();
}

#[test]
fn plain_text_and_damaged_records_end_only_their_connection() {
    let fixture = Fixture::start("");
    let (mut plain, mut link, mut alert) = (fixture.dial(), fixture.connect(), Vec::new());
    plain.write_all(b"PING\r\n").unwrap();
    plain.read_to_end(&mut alert).unwrap();
    assert_eq!(alert.first(), Some(&21));
    ping(&mut link).unwrap();
    link.sock.write_all(&[&[23, 3, 3, 0, 32][..], &[7; 32]].concat()).unwrap();
    assert!(link.read(&mut [0]).is_err());
    ping(&mut fixture.connect()).unwrap();
}

#[test]
fn a_client_that_hangs_up_after_a_control_message_is_closed() {
    let fixture = Fixture::start("");
    for _ in 0..20 {
        let mut link = fixture.connect();
        ping(&mut link).unwrap();
        link.conn.refresh_traffic_keys().unwrap();
        link.flush().unwrap();
        link.sock.shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(link.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn silent_connections_give_up_their_places() {
    let fixture = Fixture::start("");
    let mut silent: Vec<_> = (0..600).map(|_| fixture.dial()).collect();
    ping(&mut fixture.connect()).unwrap();
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_probe_verifies_the_server_and_shows_its_own_certificate() {
    let fixture = Fixture::start("");
    let succeeds = |flags: &str| {
        let flags = format!("ping --port {} --cacert ca.crt {flags}", fixture.port.number());
        let mut probe = std::process::Command::new(crate::BINARY);
        probe
            .args(flags.split(' '))
            .current_dir(fixture.secrets.path().join("current"))
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(succeeds("--sni localhost --cert tls.crt --key tls.key"));
    assert!(!succeeds("--sni other --cert tls.crt --key tls.key"));
    assert!(!succeeds("--sni localhost"));
}

#[test]
fn a_refusal_arrives_encrypted() {
    let fixture = Fixture::start("--maxclients 1");
    let mut first = fixture.connect();
    wait_until("the only place is free", || {
        first = fixture.connect();
        first.write_all(b"PING\r\n").is_ok() && first.read(&mut [0; 64]).is_ok_and(|len| len == 7)
    });
    exchange(&mut fixture.connect(), b"", b"-ERR max number of clients reached\r\n").unwrap();
}

#[test]
fn handshakes_are_shared_among_threads_of_their_own() {
    let fixture = Fixture::start("");
    let nanoseconds = || {
        let threads =
            fs::read_dir(format!("/proc/{}/task", fixture.server.pid())).unwrap().map(|it| it.unwrap().path());
        let shakers = threads.filter(|thread| fs::read_to_string(thread.join("comm")).unwrap().starts_with("tls-"));
        let times = shakers.map(|thread| fs::read_to_string(thread.join("schedstat")).unwrap());
        times.map(|text| text.split(' ').next().unwrap().parse().unwrap()).collect::<Vec<u64>>()
    };
    let mut links: Vec<_> = (0..40).map(|_| fixture.connect()).collect();
    links.iter_mut().for_each(|link| ping(link).unwrap());
    let [first, second] = nanoseconds()[..] else { panic!("two shards have two threads") };
    assert!(first.max(second) < 10 * first.min(second), "{first} and {second}");
}

#[test]
fn is_turned_on_and_off_while_the_server_runs() {
    let fixture = Fixture::start("--tls-port 0 --tls-protocols TLSv1.1 TLSv1.3");
    let (mut client, port) = (fixture.server.client(), fixture.port.number());
    assert!(client.run(&format!("CONFIG SET tls-port {port} tls-key-file missing")).is_error());
    assert!(TcpStream::connect(fixture.port.address()).is_err());
    client.check(&format!("CONFIG SET tls-port {port}"), "+OK");
    let mut link = fixture.connect();
    ping(&mut link).unwrap();
    client.check("CONFIG SET tls-port 0", "+OK");
    assert!(TcpStream::connect(fixture.port.address()).is_err());
    ping(&mut link).unwrap();
}

#[test]
fn a_replica_follows_only_a_primary_that_its_authority_has_signed() {
    use testkit::replication::{assert_copy, field};
    let (primary, stranger) = (Fixture::start(""), Fixture::start("--tls-replication yes"));
    let follow = ["REPLICAOF", "127.0.0.1", &primary.port.number().to_string()];
    crate::fill(&mut primary.server.client(), "key", 5000, 200);
    stranger.server.client().call(follow);
    wait_until("it refuses", || field(&stranger.server, "master_link_error").contains("certificate"));

    primary.authority.mount(stranger.secrets.path(), "2");
    assert_copy(&stranger.server, &primary.server);
    crate::fill(&mut primary.server.client(), "large", 5, 1 << 20);
    assert_copy(&stranger.server, &primary.server);
    assert!(field(&primary.server, "slave0").contains(&format!("port={}", stranger.port.number())));
}
