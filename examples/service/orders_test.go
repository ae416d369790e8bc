package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/kconsumertest"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

func TestOrderHandler_OnlyRejectionIsPermanent(t *testing.T) {
	payments := startPaymentService(t)
	handler, err := newOrderHandler(payments.url, time.Second)
	require.NoError(t, err)
	for status, isPermanent := range map[int]bool{
		http.StatusPaymentRequired: true, http.StatusFound: false, http.StatusUnauthorized: false, http.StatusNotFound: false,
		http.StatusTooManyRequests: false, http.StatusInternalServerError: false, http.StatusServiceUnavailable: false,
	} {
		payments.setStatus(status, allOrders)
		err := handler.Handle(t.Context(), kconsumertest.JSON("ada", order{ID: "tea", Cents: 250}))
		require.Error(t, err, status)
		assert.Equal(t, isPermanent, listener.IsPermanent(err), status)
	}
}

func TestNewOrderHandler_RejectsURLWithoutScheme(t *testing.T) {
	_, err := newOrderHandler("payments/charges", time.Second)
	assert.ErrorContains(t, err, "-payments")
}
