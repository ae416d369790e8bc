package auth_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/auth"
	"github.com/kafkaconsumer/kafka-consumer/internal/kafkatest/jwttest"
)

func generateKey(t *testing.T, curve elliptic.Curve) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	require.NoError(t, err)
	return key
}

func TestSignedAssertion_HasCurrentTimesAndUniqueID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key := generateKey(t, elliptic.P256())
		source, err := auth.SignedAssertion(auth.JWT{
			Key: key, Issuer: "billing", Subject: "overridden", Audience: "provider",
			Header: map[string]any{"kid": "k1", "alg": "none"}, Claims: map[string]any{"sub": "billing", "exp": 1},
		})
		require.NoError(t, err)
		ids := map[any]bool{}
		const assertionCount = 200 // in one signature of 128, a scalar has a leading zero byte
		for range assertionCount {
			time.Sleep(time.Hour)
			assertion, err := source(t.Context())
			require.NoError(t, err)
			header, claims, err := jwttest.Verify(string(assertion), key.Public())
			require.NoError(t, err)
			now := float64(time.Now().Unix())
			require.Equal(t, map[string]any{"alg": "ES256", "typ": "JWT", "kid": "k1"}, header)
			require.Equal(t, map[string]any{
				"iss": "billing", "sub": "billing", "aud": "provider", "iat": now, "nbf": now - 60, "exp": now + 300, "jti": claims["jti"],
			}, claims)
			ids[claims["jti"]] = true
		}
		require.Len(t, ids, assertionCount)
	})
}

func TestSignedAssertion_RejectsInvalidConfig(t *testing.T) {
	key := generateKey(t, elliptic.P256())
	for expected, config := range map[string]auth.JWT{
		"no signing key":   {Issuer: "billing"},
		"curve P-256":      {Key: generateKey(t, elliptic.P384()), Issuer: "billing"},
		"no issuer":        {Key: key},
		"Lifetime (300ns)": {Key: key, Issuer: "billing", Lifetime: 300},
		"unsupported type": {Key: key, Issuer: "billing", Claims: map[string]any{"channel": make(chan int)}},
	} {
		_, err := auth.SignedAssertion(config)
		require.ErrorContains(t, err, expected)
	}
}
