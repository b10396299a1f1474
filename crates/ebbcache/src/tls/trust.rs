//! Decides whether a certificate comes from the configured authorities, as OpenSSL does for Redis.
//!
//! webpki does the work, with two things added: an authority is trusted only between its own dates, and intermediates
//! may come from the authorities' files. It cannot judge what private set-ups often hold: certificates of version 1,
//! which `openssl x509 -req` makes, and authorities that speak for themselves. Those take a plain walk up their issuers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use rustls::{CertificateError, DistinguishedName, OtherError};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{ASN1Time, FromDer, ParsedExtension, X509Certificate, X509Version};

/// Of the intermediates in a path, and of those that a peer sends.
const MAX_INTERMEDIATES: usize = 8;

type Verdict = Result<(), CertificateError>;

#[derive(Clone, Copy)]
pub enum Role {
    Client,
    Server,
}

#[derive(Debug)]
pub struct Trust {
    /// Those that no other in the files has issued.
    roots: Vec<CertificateDer<'static>>,
    /// The roots that may issue, as webpki takes them, and the place of each in `roots`.
    anchors: (Vec<TrustAnchor<'static>>, Vec<usize>),
    intermediates: Vec<CertificateDer<'static>>,
    subjects: Vec<DistinguishedName>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    /// `files` hold PEM.
    pub fn new(files: &[(PathBuf, Vec<u8>)]) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for (path, pem) in files {
            for der in CertificateDer::pem_slice_iter(pem) {
                let der = der.ok().filter(|der| parse(der).is_ok());
                all.push(der.with_context(|| format!("{} holds a damaged certificate", path.display()))?);
            }
        }
        let parsed: Vec<_> = all.iter().flat_map(|der| parse(der)).collect();
        let (roots, anchors, intermediates, subjects) = Default::default();
        let algorithms = super::provider().signature_verification_algorithms;
        let mut trust = Self { roots, anchors, intermediates, subjects, algorithms };
        for (der, certificate) in all.iter().zip(&parsed) {
            trust.subjects.push(certificate.subject().as_raw().to_vec().into());
            if !is_self_issued(certificate) && parsed.iter().any(|other| has_issued(other, certificate)) {
                trust.intermediates.push(der.clone());
                continue;
            }
            if may_issue(certificate, true, 0) {
                trust.anchors.0.push(webpki::anchor_from_trusted_cert(der)?.to_owned());
                trust.anchors.1.push(trust.roots.len());
            }
            trust.roots.push(der.clone());
        }
        Ok(trust)
    }

    pub fn subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    /// Adds the issuers that a peer with only the root would miss.
    pub fn complete(&self, chain: &mut Vec<CertificateDer<'static>>) {
        while let Some(issuer) = chain.last().and_then(|last| self.issuer_of(last)).filter(|it| !chain.contains(it)) {
            chain.push(issuer.clone());
        }
    }

    /// Of several, as after a renewal, the one that lasts longest.
    fn issuer_of(&self, der: &[u8]) -> Option<&CertificateDer<'static>> {
        let certificate = parse(der).ok()?;
        let known = self.intermediates.iter().chain(&self.roots).filter_map(|der| Some((der, parse(der).ok()?)));
        let issuers = known.filter(|(_, it)| !is_self_issued(it) && has_issued(it, &certificate));
        issuers.max_by_key(|(_, it)| it.validity().not_after).map(|(der, _)| der)
    }

    /// `sent` are the other certificates that the peer has shown.
    pub fn verify(&self, der: &CertificateDer, sent: &[CertificateDer], role: Role, now: UnixTime) -> Verdict {
        let certificate = parse(der)?;
        let intermediates: Vec<_> = self.intermediates.iter().chain(sent.iter().take(MAX_INTERMEDIATES)).collect();
        if is_self_issued(&certificate) && self.roots.contains(der) {
            check_alone(&certificate, role, now)
        } else if certificate.version() == X509Version::V1 || certificate.is_ca() {
            self.walk(&certificate, &intermediates, role, now)
        } else {
            self.ask_webpki(der, &intermediates.into_iter().cloned().collect::<Vec<_>>(), role, now)
        }
    }

    fn ask_webpki(&self, der: &CertificateDer, intermediates: &[CertificateDer], role: Role, now: UnixTime) -> Verdict {
        let (anchors, places) = &self.anchors;
        let is_root_current = |path: &VerifiedPath| {
            let place = places[anchors.iter().position(|it| std::ptr::eq(it, path.anchor())).expect("one of ours")];
            match parse(&self.roots[place]).and_then(|root| check_dates(&root, now)) {
                Ok(()) => Ok(()),
                Err(CertificateError::ExpiredContext { time, not_after }) => {
                    Err(webpki::Error::CertExpired { time, not_after })
                }
                Err(_) => Err(webpki::Error::InvalidCertValidity),
            }
        };
        let usage = match role {
            Role::Client => KeyUsage::client_auth(),
            Role::Server => KeyUsage::server_auth(),
        };
        let verdict = EndEntityCert::try_from(der).and_then(|own| {
            let algorithms = self.algorithms.all;
            own.verify_for_usage(algorithms, anchors, intermediates, now, usage, None, Some(&is_root_current)).map(drop)
        });
        // The kind of error chooses the alert that the peer gets.
        verdict.map_err(|error| match error {
            webpki::Error::CertExpired { time, not_after } => CertificateError::ExpiredContext { time, not_after },
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
            error => CertificateError::Other(OtherError(Arc::new(error))),
        })
    }

    /// Takes the first good issuer at each step, roots first, so its work is bounded whatever the peer has sent.
    fn walk(&self, own: &X509Certificate, intermediates: &[&CertificateDer], role: Role, now: UnixTime) -> Verdict {
        check_alone(own, role, now)?;
        let known = self.roots.iter().map(|der| (der, true)).chain(intermediates.iter().map(|der| (*der, false)));
        let known: Vec<_> = known.filter_map(|(der, is_root)| Some((parse(der).ok()?, is_root))).collect();
        let mut current = own;
        for below in 0..=MAX_INTERMEDIATES as u32 {
            let mut refusal = CertificateError::UnknownIssuer;
            let found = known.iter().find(|(issuer, is_root)| {
                may_issue(issuer, *is_root, below)
                    && has_issued(issuer, current)
                    && matches!(issuer.name_constraints(), Ok(None))
                    && check_alone(issuer, role, now).map_err(|error| refusal = error).is_ok()
            });
            match found.ok_or(refusal)? {
                (_, true) => return Ok(()),
                (issuer, false) => current = issuer,
            }
        }
        Err(CertificateError::UnknownIssuer)
    }
}

pub fn parse(der: &[u8]) -> Result<X509Certificate<'_>, CertificateError> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).or(Err(CertificateError::BadEncoding))
}

fn is_self_issued(certificate: &X509Certificate) -> bool {
    certificate.subject().as_raw() == certificate.issuer().as_raw()
}

fn has_issued(issuer: &X509Certificate, certificate: &X509Certificate) -> bool {
    issuer.subject().as_raw() == certificate.issuer().as_raw()
        && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&certificate.signature_algorithm.algorithm)
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

/// `below` is the number of intermediates under it. Only a root need not say that it is an authority.
fn may_issue(issuer: &X509Certificate, is_root: bool, below: u32) -> bool {
    let is_authority = issuer.basic_constraints().is_ok_and(|constraints| {
        constraints.map_or(is_root, |it| it.value.ca && it.value.path_len_constraint.is_none_or(|most| below <= most))
    });
    is_authority && issuer.key_usage().is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

/// Its dates, its purpose, and that it demands nothing that is not checked here.
fn check_alone(certificate: &X509Certificate, role: Role, now: UnixTime) -> Verdict {
    use ParsedExtension::*;
    for extension in certificate.extensions() {
        match (extension.parsed_extension(), role) {
            (ExtendedKeyUsage(usage), Role::Client) if usage.client_auth => {}
            (ExtendedKeyUsage(usage), Role::Server) if usage.server_auth => {}
            (ExtendedKeyUsage(_), _) => return Err(CertificateError::InvalidPurpose),
            (BasicConstraints(_) | KeyUsage(_) | SubjectAlternativeName(_), _) => {}
            _ if extension.critical => return Err(CertificateError::UnhandledCriticalExtension),
            _ => {}
        }
    }
    check_dates(certificate, now)
}

fn check_dates(certificate: &X509Certificate, time: UnixTime) -> Verdict {
    let unix = |date: ASN1Time| UnixTime::since_unix_epoch(Duration::from_secs(date.timestamp().max(0) as u64));
    let (not_before, not_after) = (unix(certificate.validity().not_before), unix(certificate.validity().not_after));
    match time {
        _ if time < not_before => Err(CertificateError::NotValidYetContext { time, not_before }),
        _ if time > not_after => Err(CertificateError::ExpiredContext { time, not_after }),
        _ => Ok(()),
    }
}
