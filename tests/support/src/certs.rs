//! A throwaway certificate authority.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

/// PEM files: an authority, and its certificate for `localhost` and `127.0.0.1`, good for servers and clients.
pub struct Certs {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    _dir: TempDir,
}

impl Certs {
    pub fn generate() -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "leafd test authority");
        let authority_key = KeyPair::generate().unwrap();
        let ca = authority.self_signed(&authority_key).unwrap();

        let mut subject = CertificateParams::new(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap();
        subject.distinguished_name.push(DnType::CommonName, "localhost");
        subject.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate().unwrap();
        let cert = subject.signed_by(&key, &Issuer::new(authority, authority_key)).unwrap();

        let dir = tempfile::tempdir().unwrap();
        let save = |name, pem: String| {
            let path = dir.path().join(name);
            fs::write(&path, pem).unwrap();
            path
        };
        let (ca, cert, key) =
            (save("ca.pem", ca.pem()), save("cert.pem", cert.pem()), save("key.pem", key.serialize_pem()));
        Self { ca, cert, key, _dir: dir }
    }
}
