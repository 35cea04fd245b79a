//! The controller's own certificate authority.

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PKCS_ECDSA_P256_SHA256, PublicKeyData, SignatureAlgorithm,
};
use ring::hmac;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::ParsedCertificate;

use super::Credentials;
use super::token::{Token, pin_of};
use crate::model::{Digest, Invalid, Millis, Time, invalid};
use crate::store::StoredAuthority;

/// The name in the controller's certificate. No node's certificate has one.
pub(super) const SERVER_NAME: &str = "ttccd";
/// An agent renews its certificate daily.
const NODE_LIFETIME: Millis = Millis::hours(90 * 24);

/// Of a public key. A node keeps its key through renewals.
pub type Fingerprint = Digest;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pub(super) certificate: CertificateDer<'static>,
    token_key: hmac::Key,
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

pub(super) fn failed(why: impl std::fmt::Display) -> Invalid {
    invalid!("cannot make a key or certificate: {why}; check that /dev/urandom can be read")
}

/// A private key in PKCS #8, and its public key.
pub fn new_key() -> Result<(Vec<u8>, Vec<u8>), Invalid> {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(failed)?;
    Ok((key.serialize_der(), key.public_key_raw().into()))
}

pub(super) fn fingerprint(certificate: &CertificateDer) -> Option<Fingerprint> {
    let key = ParsedCertificate::try_from(certificate).ok()?.subject_public_key_info();
    Some(crate::store::digest(&key))
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn root() -> CertificateParams {
    let mut params = named("ttcc authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

impl Authority {
    pub fn generate() -> Result<StoredAuthority, Invalid> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(failed)?;
        let certificate = root().self_signed(&key).map_err(failed)?.der().to_vec();
        Ok(StoredAuthority { key: key.serialize_der(), certificate })
    }

    pub fn open(stored: &StoredAuthority) -> Result<Self, Invalid> {
        let key = PrivatePkcs8KeyDer::from(&stored.key[..]);
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ECDSA_P256_SHA256);
        let secret = crate::store::digest(&[b"ttcc join token", &stored.key[..]].concat());
        Ok(Self {
            issuer: Issuer::new(root(), key.map_err(failed)?),
            certificate: stored.certificate.clone().into(),
            token_key: hmac::Key::new(hmac::HMAC_SHA256, &secret.0),
        })
    }

    pub fn token(&self, expires: Time) -> Token {
        Token::new(pin_of(&self.certificate), expires, &self.token_key)
    }

    pub fn check(&self, token: &Token, now: Time) -> Result<(), Invalid> {
        let remedy = "get a new one with `ttctl token`";
        if !token.is_sealed_with(&self.token_key) {
            Err(invalid!("the token is not one that this controller gave out: {remedy}"))
        } else if token.expires < now {
            Err(invalid!("the token expired {} ago: {remedy}", now - token.expires))
        } else {
            Ok(())
        }
    }

    /// A client's certificate for `public_key`.
    pub fn certify(
        &self,
        node: &str,
        public_key: &[u8],
        now: Time,
    ) -> Result<(Vec<u8>, Fingerprint), Invalid> {
        let malformed = || invalid!("the public key is not a P-256 point: upgrade ttagent");
        let end = jiff::Timestamp::from_millisecond((now + NODE_LIFETIME).0).map_err(failed)?;
        let end = jiff::tz::TimeZone::UTC.to_datetime(end);
        let mut params = named(node);
        params.not_after =
            rcgen::date_time_ymd(end.year().into(), end.month() as u8, end.day() as u8);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        let key =
            Some(PublicKey(public_key)).filter(|key| key.0.len() == 65).ok_or_else(malformed)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(failed)?;
        Ok((certificate.der().to_vec(), fingerprint(certificate.der()).ok_or_else(malformed)?))
    }

    /// What a standby shows to the leader. The certificate is for the authority's own key, which proves
    /// that its holder can read the store.
    pub fn standby_credentials(&self) -> Result<Credentials, Invalid> {
        let key = self.issuer.key();
        let mut params = named("ttcc standby");
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        Ok(Credentials {
            pin: pin_of(&self.certificate),
            private_key: key.serialize_der(),
            public_key: key.public_key_raw().into(),
            certificate: params.signed_by(key, &self.issuer).map_err(failed)?.der().to_vec(),
        })
    }

    /// A fresh certificate for the controller, and its key.
    pub(super) fn server(&self) -> Result<(CertificateDer<'static>, Vec<u8>), Invalid> {
        let (private, public) = new_key()?;
        let mut params = CertificateParams::new([SERVER_NAME.into()]).map_err(failed)?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let certificate = params.signed_by(&PublicKey(&public), &self.issuer).map_err(failed)?;
        Ok((certificate.der().clone(), private))
    }
}
