// Package jwttest verifies JWTs as an identity provider does.
package jwttest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/big"
	"strings"
)

// Verify returns the header and the claims of token, if it has a valid RS256 or ES256 signature of key.
func Verify(token string, key crypto.PublicKey) (header, claims map[string]any, err error) {
	var parts [][]byte
	for part := range strings.SplitSeq(token, ".") {
		decoded, err := base64.RawURLEncoding.DecodeString(part)
		if err != nil {
			return nil, nil, err
		}
		parts = append(parts, decoded)
	}
	if len(parts) != 3 {
		return nil, nil, errors.New("the token does not have three parts")
	}
	if err := errors.Join(json.Unmarshal(parts[0], &header), json.Unmarshal(parts[1], &claims)); err != nil {
		return nil, nil, err
	}
	input, _, _ := strings.CutLast(token, ".")
	digest, signature := sha256.Sum256([]byte(input)), parts[2]
	isValid := false
	switch key := key.(type) {
	case *rsa.PublicKey:
		isValid = header["alg"] == "RS256" && rsa.VerifyPKCS1v15(key, crypto.SHA256, digest[:], signature) == nil
	case *ecdsa.PublicKey:
		isValid = header["alg"] == "ES256" && len(signature) == 64 &&
			ecdsa.Verify(key, digest[:], new(big.Int).SetBytes(signature[:32]), new(big.Int).SetBytes(signature[32:]))
	}
	if !isValid {
		return nil, nil, errors.New("the signature is invalid")
	}
	return header, claims, nil
}
