//! Whom the server trusts, and the set-ups of certificates that work with Redis.

use std::process::Command;

use rustls::HandshakeKind;
use testkit::Value;

use super::*;

#[test]
fn an_authority_is_trusted_only_until_it_expires_even_by_resumed_sessions() {
    let (fixture, brief) = (Fixture::start(""), Authority::lasting("brief", Duration::from_secs(4)));
    fs::write(fixture.server.dir().join("brief.crt"), brief.0.pem()).unwrap();
    fixture.server.client().check("CONFIG SET tls-ca-cert-file brief.crt", "+OK");
    let resuming = client_config(&fixture.authority, Some(&brief), &TLS13);
    for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
        let mut link = fixture.connect_as(&resuming);
        ping(&mut link).unwrap();
        assert_eq!(link.conn.handshake_kind(), Some(kind));
    }
    let is_refused = || ping(&mut fixture.connect_with(&fixture.authority, Some(&brief), &TLS13)).is_err();
    wait_until("the authority has expired", is_refused);
    assert!(ping(&mut fixture.connect_as(&resuming)).is_err());
    wait_until("the cause is logged", || fixture.server.log().contains("certificate expired"));
}

#[test]
fn only_files_with_hashed_names_count_in_a_directory() {
    let (fixture, current, withdrawn) = (Fixture::start(""), Authority::new("current"), Authority::new("withdrawn"));
    let directory = fixture.server.dir().join("authorities");
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("1a2b3c4d.0"), current.0.pem()).unwrap();
    for name in ["withdrawn.crt", "1a2b3c4d.0.old", "1a2b3c4d.r0"] {
        fs::write(directory.join(name), withdrawn.0.pem()).unwrap();
    }
    fixture.server.client().check("CONFIG SET tls-ca-cert-dir authorities", "+OK");
    let admits = |signer| ping(&mut fixture.connect_with(&fixture.authority, Some(signer), &TLS13)).is_ok();
    assert_eq!([&current, &withdrawn].map(admits), [true, false]);
}

#[test]
fn failed_handshakes_are_logged_with_their_cause_but_not_without_end() {
    let fixture = Fixture::start("");
    (0..20).for_each(|_| drop(fixture.dial()));
    for _ in 0..30 {
        assert!(ping(&mut fixture.connect_with(&fixture.authority, None, &TLS13)).is_err());
    }
    let log = fixture.server.log();
    assert_eq!([log.matches("handshake with").count(), log.matches("no certificates").count()], [10, 10], "{log}");
}

/// `issue NAME ISSUER [EXTENSIONS]`. Without extensions, OpenSSL before 3.2 makes a certificate of version 1.
const CERTIFICATES: &str = r#"
    new='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    root() { openssl req -x509 $new -subj /CN=$2 -keyout $1.key -out $1.crt; }
    issue() {
        printf "$3" >extensions
        openssl req $new -subj /CN=$1 -keyout $1.key |
            openssl x509 -req -CA $2.crt -CAkey $2.key -out $1.crt ${3:+-extfile extensions}
    }
    ca='basicConstraints=CA:TRUE' plain='basicConstraints=CA:FALSE'
    root root root; root impostor root; root self localhost
    issue middle root $ca; issue leaf middle $plain; issue direct root $plain
    issue old root; issue old-deep middle; issue old-forged impostor
    issue under-old old; issue under-leaf direct; issue plain-under-leaf direct $plain
    issue server-only root "$ca\nextendedKeyUsage=serverAuth"
    issue last root $ca,pathlen:0; issue too-deep last $ca; issue under-too-deep too-deep
    openssl pkcs8 -topk8 -in direct.key -out locked.key -passout pass:word; cp direct.crt locked.crt
    cat middle.crt root.crt >both.crt
    cat middle.crt >>old-deep.crt; cat old.crt >>under-old.crt; cat impostor.crt >>old-forged.crt
    cat direct.crt >>under-leaf.crt; cat direct.crt >>plain-under-leaf.crt; cat too-deep.crt last.crt >>under-too-deep.crt
"#;

#[test]
#[ignore = "it needs openssl, redis-cli and redis-server"]
fn certificates_from_openssl_are_judged_as_redis_judges_them() {
    let files = TempDir::new().unwrap();
    let run = |program: &str, args: &[String]| Command::new(program).args(args).current_dir(&files).output().unwrap();
    let made = run("sh", &["-ec".into(), CERTIFICATES.into()]);
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let at = files.path().display();
    // The server's certificate and authorities, the clients' authority, and whom it admits and refuses.
    for (own, authorities, trusted, admitted, refused) in [
        ("self", "self", "self", "self", "root direct"),
        ("leaf", "both", "root", "leaf direct old middle", "self impostor"),
        ("locked", "root", "root", "direct", "leaf"),
        (
            "old",
            "root",
            "root",
            "old old-deep",
            "old-forged under-old under-leaf plain-under-leaf server-only under-too-deep",
        ),
    ] {
        for binary in ["redis-server", crate::BINARY] {
            let port = Port::reserve();
            let flags = format!(
                "--tls-port {} --tls-cert-file {at}/{own}.crt --tls-key-file {at}/{own}.key --tls-key-file-pass word \
                 --tls-ca-cert-file {at}/{authorities}.crt",
                port.number()
            );
            let server = Server::start(binary, flags.split(' '));
            let name = match own {
                "self" => "localhost",
                "locked" => "direct",
                own => own,
            };
            for version in ["TLSv1.2", "TLSv1.3"] {
                assert_eq!(server.client().call(["CONFIG", "SET", "tls-protocols", version]), Value::ok());
                for client in admitted.split(' ').chain(refused.split(' ')) {
                    let flags = format!("--tls --cacert {trusted}.crt --cert {client}.crt --key {client}.key");
                    let flags = format!("{flags} --sni {name} -p {}", port.number());
                    let answers = [("redis-cli", format!("{flags} ping")), (crate::BINARY, format!("ping {flags}"))]
                        .map(|(tool, flags)| run(tool, &crate::words(flags)).stdout == b"PONG\n");
                    let expected = admitted.split(' ').any(|it| it == client);
                    assert_eq!(answers, [expected; 2], "{client} at {binary} as {own}, {version}");
                }
            }
        }
    }
}
