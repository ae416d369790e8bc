package keystore

import (
	"bytes"
	"crypto"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"slices"

	"github.com/youmark/pkcs8"
)

var (
	oidSHA1And3DES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

	errEncryption = errors.New("the key is corrupt, or its encryption is not supported; " +
		"convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in KEY -out new.key")
)

func decryptPKCS8(der []byte, password string) (key crypto.PrivateKey, err error) {
	defer func() {
		if recover() != nil { // CBC panics on a ciphertext or IV of the wrong length
			key, err = nil, errEncryption
		}
	}()
	var keyInfo struct {
		Scheme pkix.AlgorithmIdentifier
		Key    []byte
	}
	switch _, err := asn1.Unmarshal(der, &keyInfo); {
	case err != nil:
		return nil, errEncryption
	case password == "":
		return nil, errKeyPassword
	case keyInfo.Scheme.Algorithm.Equal(oidSHA1And3DES):
		return decrypt3DES(keyInfo.Key, keyInfo.Scheme.Parameters.FullBytes, password)
	}
	key, err = pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
	switch {
	case err == nil:
		return key, nil
	case err.Error() == "pkcs8: incorrect password": // the library has no sentinel error
		return nil, errKeyPassword
	}
	return nil, errEncryption
}

// decrypt3DES decrypts PBE-SHA1-3DES, the usual scheme of keys for Java clients. The pkcs8 library supports only PBES2.
func decrypt3DES(ciphertext, parameters []byte, password string) (crypto.PrivateKey, error) {
	var pbeParameters struct {
		Salt       []byte
		Iterations int
	}
	if _, err := asn1.Unmarshal(parameters, &pbeParameters); err != nil {
		return nil, errEncryption
	}
	const keyPurpose, ivPurpose = 1, 2
	key := derivePKCS12Key(keyPurpose, password, pbeParameters.Salt, pbeParameters.Iterations)[:3*des.BlockSize]
	iv := derivePKCS12Key(ivPurpose, password, pbeParameters.Salt, pbeParameters.Iterations)[:des.BlockSize]
	block, err := des.NewTripleDESCipher(key)
	if err != nil {
		return nil, err
	}
	der := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(der, ciphertext)
	return parseDecryptedKey(der) // the parser ignores the trailing padding
}

// derivePKCS12Key returns the first 40 bytes of the key derivation in RFC 7292, appendix B.2. The standard library
// lacks this function, and go-pkcs12 and x/crypto/pkcs12 apply it only to a whole PKCS#12 store.
func derivePKCS12Key(purpose byte, password string, salt []byte, iterations int) (derived []byte) {
	const size = sha1.BlockSize
	repeatToBlockSize := func(b []byte) []byte { return bytes.Repeat(b, size)[:(len(b)+size-1)/size*size] }
	input := slices.Concat(repeatToBlockSize(salt), repeatToBlockSize(encodeUTF16(password+"\x00")))
	for range 2 {
		digest := sha1.Sum(slices.Concat(repeatToBlockSize([]byte{purpose}), input))
		for range iterations - 1 {
			digest = sha1.Sum(digest[:])
		}
		derived = append(derived, digest[:]...)
		addend := repeatToBlockSize(digest[:])
		for block := range slices.Chunk(input, size) { // block += addend + 1, as big-endian numbers
			for i, carry := size-1, 1; i >= 0; i-- {
				carry += int(block[i]) + int(addend[i])
				block[i], carry = byte(carry), carry>>8
			}
		}
	}
	return derived
}
