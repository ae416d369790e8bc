package auth

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"time"
)

// JWT describes the assertions (RFC 7523) that [SignedAssertion] creates.
type JWT struct {
	// Key signs each assertion: with RS256 if it is an RSA key, and with ES256 if it is an ECDSA key on the curve P-256. It may be
	// in a hardware module or a key management service.
	Key crypto.Signer

	// Issuer, Subject and Audience are the claims iss, sub and aud. For a client assertion, the first two are the client ID,
	// and Audience is usually the provider's issuer URL or token endpoint.
	Issuer, Subject, Audience string

	// Lifetime is the time from iat to exp. The default is 5 min.
	Lifetime time.Duration
	// ClockSkew is the time from nbf to iat. The default is 1 min.
	ClockSkew time.Duration
	// OmitID omits the claim jti, which is otherwise random in each assertion.
	OmitID bool

	// Header has additional header parameters, such as "kid". It cannot override alg or typ.
	Header map[string]any
	// Claims has additional claims. It overrides Issuer, Subject and Audience, but not the claims that change.
	Claims map[string]any
}

// Algorithm returns the JWS algorithm of j.Key, or an error if the key is not supported.
func (j JWT) Algorithm() (string, error) {
	if j.Key == nil {
		return "", errors.New("the assertion has no signing key")
	}
	switch key := j.Key.Public().(type) {
	case *rsa.PublicKey:
		return "RS256", nil
	case *ecdsa.PublicKey:
		if key.Curve == elliptic.P256() {
			return "ES256", nil
		}
	}
	return "", errors.New("the assertion's signing key is neither RSA nor ECDSA on the curve P-256")
}

// SignedAssertion returns a source that signs a new assertion at each call, for [OIDC].Assertion or [OIDC].ClientAssertion.
func SignedAssertion(config JWT) (Source[Secret], error) {
	algorithm, err := config.Algorithm()
	if err != nil {
		return nil, err
	}
	if config.Lifetime < 0 || config.Lifetime > 0 && config.Lifetime < time.Second || config.ClockSkew < 0 {
		return nil, fmt.Errorf("the assertion's Lifetime (%v) is below 1s, or its ClockSkew (%v) is negative", config.Lifetime, config.ClockSkew)
	}
	header, fixedClaims := map[string]any{}, map[string]any{}
	maps.Copy(header, config.Header)
	header["alg"], header["typ"] = algorithm, "JWT"
	for name, value := range map[string]string{"iss": config.Issuer, "sub": config.Subject, "aud": config.Audience} {
		if value != "" {
			fixedClaims[name] = value
		}
	}
	maps.Copy(fixedClaims, config.Claims)
	if fixedClaims["iss"] == nil {
		return nil, errors.New("the assertion has no issuer (the claim iss)")
	}
	if _, err := encodeSigningInput(header, fixedClaims); err != nil {
		return nil, err
	}
	return func(context.Context) (Secret, error) {
		claims, now := maps.Clone(fixedClaims), time.Now()
		claims["iat"] = now.Unix()
		claims["exp"] = now.Add(cmp.Or(config.Lifetime, 5*time.Minute)).Unix()
		claims["nbf"] = now.Add(-cmp.Or(config.ClockSkew, time.Minute)).Unix()
		if !config.OmitID {
			claims["jti"] = rand.Text()
		}
		return signJWT(config.Key, header, claims)
	}, nil
}

// encodeSigningInput returns the first two parts of a JWS in compact serialization (RFC 7515).
func encodeSigningInput(header, claims map[string]any) (string, error) {
	headerJSON, headerErr := json.Marshal(header)
	claimsJSON, claimsErr := json.Marshal(claims)
	if err := cmp.Or(headerErr, claimsErr); err != nil {
		return "", fmt.Errorf("encoding the assertion: %w", err)
	}
	return base64.RawURLEncoding.EncodeToString(headerJSON) + "." + base64.RawURLEncoding.EncodeToString(claimsJSON), nil
}

func signJWT(key crypto.Signer, header, claims map[string]any) (Secret, error) {
	input, err := encodeSigningInput(header, claims)
	if err != nil {
		return "", err
	}
	signature, err := crypto.SignMessage(key, rand.Reader, []byte(input), crypto.SHA256)
	if err == nil && header["alg"] == "ES256" {
		signature, err = convertECDSASignature(signature)
	}
	if err != nil {
		return "", fmt.Errorf("signing the assertion: %w", err)
	}
	return Secret(input + "." + base64.RawURLEncoding.EncodeToString(signature)), nil
}

// convertECDSASignature converts a P-256 signature from ASN.1, which a [crypto.Signer] returns, to the fixed-width form of
// RFC 7518, section 3.4.
func convertECDSASignature(der []byte) ([]byte, error) {
	const scalarBytes = 32
	var parsed struct{ R, S *big.Int }
	if _, err := asn1.Unmarshal(der, &parsed); err != nil || max(parsed.R.BitLen(), parsed.S.BitLen()) > 8*scalarBytes {
		return nil, errors.New("the key did not return an ASN.1 signature of the curve P-256")
	}
	signature := make([]byte, 2*scalarBytes)
	parsed.R.FillBytes(signature[:scalarBytes])
	parsed.S.FillBytes(signature[scalarBytes:])
	return signature, nil
}
