//! The certificate that both ports present.

use std::path::PathBuf;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};

use super::{Error, Settings};

impl Settings {
    /// The parser would pass over a block that follows a byte-order mark, or that `cat` has joined to the line before.
    pub(super) fn pem(&self, key: &str, path: Option<&PathBuf>) -> Result<Option<Vec<u8>>, Error> {
        let Some(path) = path else { return Ok(None) };
        let bytes = std::fs::read(path).map_err(|error| self.bad(key, format!("{}: {error}", path.display())))?;
        Ok(Some(String::from_utf8_lossy(&bytes).replace('\u{feff}', "").replace("------BEGIN", "-\n-----BEGIN").into()))
    }

    /// Reads the files anew. Errors quote nothing from them, since either may hold the key.
    pub fn tls(&self) -> Result<Option<TlsAcceptor>, Error> {
        let (chain, key) =
            match (self.pem("tls_cert", self.tls_cert.as_ref())?, self.pem("tls_key", self.tls_key.as_ref())?) {
                (None, None) => return Ok(None),
                (Some(chain), Some(key)) => (chain, key),
                (Some(_), None) => return Err(self.bad("tls_cert", "it goes with tls_key (--tls-key)")),
                (None, Some(_)) => return Err(self.bad("tls_key", "it goes with tls_cert (--tls-cert)")),
            };
        let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| {
            let encrypted = str::from_utf8(&key).is_ok_and(|text| text.contains("ENCRYPTED"));
            let cause = "the key has a passphrase: take it off with openssl pkey";
            self.bad("tls_key", if encrypted { cause } else { "the file holds no PEM private key" })
        })?;
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&chain)
            .collect::<Result<_, _>>()
            .map_err(|_| self.bad("tls_cert", "a PEM block in the file is damaged or cut short"))?;

        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but etcd's and the store's TLS use it too"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        let config = config.map_err(|error| match error {
            rustls::Error::NoCertificatesPresented => self.bad("tls_cert", "the file holds no PEM certificate"),
            rustls::Error::InconsistentKeys(_) => self
                .bad("tls_key", "it is not the key of the first certificate in tls_cert, which must be the server's"),
            rustls::Error::InvalidCertificate(cause) => {
                self.bad("tls_cert", format!("it must be X.509 version 3, as one with a subjectAltName is: {cause}"))
            }
            other => {
                self.bad("tls_key", format!("it must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519: {other}"))
            }
        })?;
        Ok(Some(Arc::new(config).into()))
    }
}
