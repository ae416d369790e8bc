package keystore

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"regexp"
	"strings"
)

var (
	errNoKey  = errors.New("the content has no private key")
	pemMarker = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)
)

// decodePEMBlocks returns the blocks of content. It first puts each BEGIN and END marker on its own line, because encoding/pem
// requires that, and an inline value in a properties file has no newlines or has literal `\n` sequences.
func decodePEMBlocks(content []byte) (blocks []*pem.Block, _ error) {
	content = pemMarker.ReplaceAll(bytes.ReplaceAll(content, []byte(`\n`), []byte("\n")), []byte("\n$1\n"))
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}
	switch beginMarkerCount := bytes.Count(content, []byte("-----BEGIN ")); {
	case beginMarkerCount == 0:
		return nil, errFormat
	case beginMarkerCount > len(blocks):
		return nil, errors.New(`a PEM block is corrupt or truncated (in a properties file, each line but the last must end in \)`)
	}
	return blocks, nil
}

func parsePEMCertificates(content []byte) (certificates []*x509.Certificate, _ error) {
	blocks, err := decodePEMBlocks(content)
	for _, block := range blocks {
		if block.Type == "CERTIFICATE" {
			certificates = appendIfValid(certificates, block.Bytes)
		}
	}
	return certificates, err
}

// ParseSigningKey returns the private key of PEM content. Like Java, it also accepts PKCS#8 in base64 with no PEM markers.
func ParseSigningKey(content []byte, password string) (crypto.Signer, error) {
	if der, err := base64.StdEncoding.DecodeString(string(bytes.TrimSpace(content))); err == nil && len(der) > 0 {
		block := &pem.Block{Type: "PRIVATE KEY", Bytes: der}
		if password != "" {
			block.Type = "ENCRYPTED PRIVATE KEY"
		}
		content = pem.EncodeToMemory(block)
	}
	key, err := parsePEMKey(content, password)
	if errors.Is(err, errFormat) {
		return nil, errors.New("the content is not PEM")
	} else if err != nil {
		return nil, err
	}
	return toSigner(key)
}

func parsePEMKey(content []byte, password string) (crypto.PrivateKey, error) {
	blocks, err := decodePEMBlocks(content)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		switch {
		case block.Type == "ENCRYPTED PRIVATE KEY":
			return decryptPKCS8(block.Bytes, password)
		case block.Headers["DEK-Info"] != "":
			der, _ := x509.DecryptPEMBlock(block, []byte(password)) //nolint:staticcheck // weak, but users have such keys
			return parseDecryptedKey(der)
		case strings.HasSuffix(block.Type, "PRIVATE KEY"):
			return parseKey(block.Bytes)
		}
	}
	return nil, errNoKey
}

func parseKey(der []byte) (crypto.PrivateKey, error) {
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return key, nil
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return key, nil
	}
	return nil, errors.New("the private key is corrupt, or is not RSA, ECDSA or Ed25519")
}

// parseDecryptedKey reports a parse failure as a wrong password, because these ciphers are unauthenticated.
func parseDecryptedKey(der []byte) (crypto.PrivateKey, error) {
	key, err := parseKey(der)
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}
