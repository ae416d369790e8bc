// Package keystore reads certificates and private keys from PEM, PKCS#12 and JKS.
//
// The format is detected from the content, because file names and declared types are unreliable: keytool writes PKCS#12 to
// .jks files. Errors contain neither the content nor a password.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

var (
	errStorePassword = errors.New("the store's password is wrong or missing")
	errKeyPassword   = errors.New("the key's password is wrong or missing")
	errFormat        = errors.New("the content is not PEM, PKCS#12 or JKS")
)

func isJKS(content []byte) bool { return bytes.HasPrefix(content, []byte{0xFE, 0xED, 0xFE, 0xED}) }

// isDER reports whether content starts with an ASN.1 SEQUENCE of more than 127 bytes, which is never valid UTF-8.
func isDER(content []byte) bool {
	return len(content) > 1 && content[0] == 0x30 && content[1]&0xF8 == 0x80
}

// ParseCertificates returns the certificates of a trust store or a chain: at least one, or an error.
func ParseCertificates(content []byte, password string) (certificates []*x509.Certificate, err error) {
	switch {
	case isJKS(content):
		certificates, err = parseJKSCertificates(content, password)
	case isDER(content):
		certificates, err = parsePKCS12Certificates(content, password)
	default:
		certificates, err = parsePEMCertificates(content)
	}
	if err == nil && len(certificates) == 0 {
		err = errors.New("the content has no certificate")
	}
	return certificates, err
}

// Passwords are the passwords of a key store and of its private keys. Key defaults to Store.
type Passwords struct{ Store, Key string }

// ParseKeyPairs returns each private key of a key store with its certificate chain: at least one, or an error. The
// certificates of a PEM key may be in content or in extraCertificates.
func ParseKeyPairs(content []byte, passwords Passwords, extraCertificates []*x509.Certificate) ([]tls.Certificate, error) {
	passwords.Key = cmp.Or(passwords.Key, passwords.Store)
	switch {
	case isJKS(content):
		return parseJKSKeyPairs(content, passwords)
	case isDER(content):
		key, leaf, caCertificates, err := pkcs12.DecodeChain(content, cmp.Or(passwords.Store, passwords.Key))
		if err != nil {
			return nil, translatePKCS12Error(err)
		}
		return buildKeyPair(key, slices.Concat([]*x509.Certificate{leaf}, caCertificates, extraCertificates))
	}
	key, err := parsePEMKey(content, passwords.Key)
	if err != nil {
		return nil, err
	}
	bundled, err := parsePEMCertificates(content)
	if err != nil {
		return nil, err
	}
	return buildKeyPair(key, append(bundled, extraCertificates...))
}

func toSigner(key crypto.PrivateKey) (crypto.Signer, error) {
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, errors.New("the private key is not RSA, ECDSA or Ed25519")
	}
	return signer, nil
}

// buildKeyPair selects the leaf certificate of key and its issuers from certificates, which may be unordered and may include
// unrelated ones.
func buildKeyPair(key crypto.PrivateKey, certificates []*x509.Certificate) ([]tls.Certificate, error) {
	signer, err := toSigner(key)
	if err != nil {
		return nil, err
	}
	next := slices.IndexFunc(certificates, func(c *x509.Certificate) bool {
		public, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && public.Equal(signer.Public())
	})
	if next < 0 {
		return nil, errors.New("no certificate matches the private key")
	}
	keyPair := tls.Certificate{PrivateKey: key, Leaf: certificates[next]}
	for next >= 0 {
		certificate := certificates[next]
		keyPair.Certificate = append(keyPair.Certificate, certificate.Raw)
		certificates = slices.DeleteFunc(certificates, certificate.Equal)
		next = slices.IndexFunc(certificates, func(c *x509.Certificate) bool { return bytes.Equal(c.RawSubject, certificate.RawIssuer) })
	}
	return []tls.Certificate{keyPair}, nil
}

func parsePKCS12Certificates(content []byte, password string) ([]*x509.Certificate, error) {
	if certificate, err := x509.ParseCertificate(content); err == nil { // a single DER certificate
		return []*x509.Certificate{certificate}, nil
	}
	certificates, err := pkcs12.DecodeTrustStore(content, password)
	if err == nil {
		return certificates, nil
	}
	if _, leaf, caCertificates, err := pkcs12.DecodeChain(content, password); err == nil { // a key store that is also the trust store
		return append(caCertificates, leaf), nil
	}
	if certificates, err := pkcs12.DecodeTrustStore(content, ""); err == nil { // Java's cacerts has no MAC, so any password is valid
		return certificates, nil
	}
	return nil, translatePKCS12Error(err)
}

func translatePKCS12Error(err error) error {
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return errStorePassword
	}
	return fmt.Errorf("%w; convert it with: openssl pkcs12 -in STORE -out store.pem", err)
}

// appendIfValid appends the certificate in der, unless crypto/x509 rejects it. Public CA bundles contain roots with a
// negative serial number.
func appendIfValid(certificates []*x509.Certificate, der []byte) []*x509.Certificate {
	if certificate, err := x509.ParseCertificate(der); err == nil {
		return append(certificates, certificate)
	}
	return certificates
}
