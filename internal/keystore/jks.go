package keystore

import (
	"bytes"
	"crypto/sha1"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

// loadJKS parses a store. As in Java, an empty password skips the integrity check, which MSK's instructions rely on.
func loadJKS(content []byte, password string) (jks.KeyStore, error) {
	store := jks.New(jks.WithOrderedAliases())
	reader := bytes.NewReader(content)
	err := store.Load(reader, []byte(password))
	if err == nil {
		return store, nil
	}
	if err.Error() != "got invalid digest" { // the library's last check, which has no sentinel error
		return store, errors.New("the JKS store is corrupt")
	}
	// The library cannot skip the check, and encodes only ASCII passwords as Java does. So verify the digest here, and
	// load the entries with the digest of an empty password.
	digestOffset := len(content) - reader.Len() - sha1.Size
	entries := content[:digestOffset]
	if password != "" && !bytes.HasPrefix(content[digestOffset:], computeJKSDigest(entries, password)) {
		return store, errStorePassword
	}
	return store, store.Load(bytes.NewReader(slices.Concat(entries, computeJKSDigest(entries, ""))), nil)
}

// computeJKSDigest returns the digest that ends a JKS store: SHA-1 of the password, a constant and the entries.
// keystore-go computes it only inside Load and Store, where it cannot encode a password character above U+00FF.
func computeJKSDigest(entries []byte, password string) []byte {
	digest := sha1.Sum(slices.Concat(encodeUTF16(password), []byte("Mighty Aphrodite"), entries))
	return digest[:]
}

// encodeUTF16 returns password as big-endian UTF-16, the input of the JKS and PKCS#12 key derivations.
func encodeUTF16(password string) []byte {
	encoded, _ := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().Bytes([]byte(password)) // never fails
	return encoded
}

// decryptJKSEntry returns the private key entry for alias. The library widens each password byte to a UTF-16 code unit,
// so a key that Java encrypted needs the password in ISO 8859-1, and a key that the library encrypted needs it in UTF-8.
func decryptJKSEntry(store jks.KeyStore, alias, password string) (jks.PrivateKeyEntry, error) {
	entry, err := store.GetPrivateKeyEntry(alias, []byte(password))
	if err == nil {
		return entry, nil
	}
	latin1Password, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password))
	if err != nil {
		return entry, errors.New("a JKS key password with characters above U+00FF is not supported; change it with: keytool -keypasswd")
	}
	entry, err = store.GetPrivateKeyEntry(alias, latin1Password)
	if err != nil {
		return entry, errKeyPassword
	}
	return entry, nil
}

func parseJKSCertificates(content []byte, password string) (certificates []*x509.Certificate, _ error) {
	store, err := loadJKS(content, password)
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			certificates = appendIfValid(certificates, entry.Certificate.Content)
		} else if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			certificates = appendIfValid(certificates, chain[0].Content)
		}
	}
	return certificates, nil
}

func parseJKSKeyPairs(content []byte, passwords Passwords) (keyPairs []tls.Certificate, _ error) {
	store, err := loadJKS(content, passwords.Store)
	if err != nil {
		return nil, err
	}
	for _, alias := range store.Aliases() {
		if !store.IsPrivateKeyEntry(alias) {
			continue
		}
		entry, err := decryptJKSEntry(store, alias, passwords.Key)
		if err != nil {
			return nil, err
		}
		key, err := parseKey(entry.PrivateKey)
		if err != nil {
			return nil, err
		}
		var chain []*x509.Certificate
		for _, certificate := range entry.CertificateChain {
			chain = appendIfValid(chain, certificate.Content)
		}
		keyPair, err := buildKeyPair(key, chain)
		if err != nil {
			return nil, err
		}
		keyPairs = append(keyPairs, keyPair...)
	}
	if len(keyPairs) == 0 {
		return nil, errNoKey
	}
	return keyPairs, nil
}
