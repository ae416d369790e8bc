package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/listener"
)

// order is a record's value. Its key is the customer.
type order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

// orderHandler charges orders. Its errors tell the listener whether and when to retry.
type orderHandler struct {
	client      *http.Client
	paymentsURL string
	outageDelay time.Duration
}

func newOrderHandler(paymentsURL string, outageDelay time.Duration) (*orderHandler, error) {
	parsed, err := url.Parse(paymentsURL)
	if paymentsURL != "" && (err != nil || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, errors.New("-payments must be an http or https URL")
	}
	// A redirect could turn the POST into a GET, whose success is not a charge.
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &orderHandler{client, paymentsURL, outageDelay}, nil
}

// Handle implements listener.Handler.
func (h *orderHandler) Handle(ctx context.Context, r kconsumer.Record) error {
	var o order
	if err := json.Unmarshal(r.Value, &o); err != nil {
		return listener.Permanent(err)
	}
	if o.ID == "" || o.Cents <= 0 {
		return listener.Permanent(fmt.Errorf("order %q for %d cents needs an ID and a positive amount", o.ID, o.Cents))
	}
	if h.paymentsURL != "" {
		if err := h.chargeOrder(ctx, o.ID, r.Value); err != nil {
			return fmt.Errorf("charging order %q: %w", o.ID, err)
		}
	}
	slog.Info("charged", "order", o.ID)
	return nil
}

func (h *orderHandler) chargeOrder(ctx context.Context, id string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.paymentsURL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	// Delivery is at least once, so the payment service must be able to detect a repeated charge.
	request.Header.Set("Idempotency-Key", url.QueryEscape(id))
	response, err := h.client.Do(request)
	if err != nil {
		return h.postpone(err)
	}
	defer response.Body.Close()                                      //nolint:errcheck // the status has the result
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 1<<20)) // so that the connection is reused
	if response.StatusCode/100 == 2 {
		return nil
	}
	err = fmt.Errorf("the payment service returned status %d", response.StatusCode)
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusPaymentRequired, http.StatusUnprocessableEntity:
		return listener.Permanent(err)
	case http.StatusInternalServerError:
		return err // which this order may have caused, so it counts as an attempt
	}
	return h.postpone(err) // an outage or a wrong configuration
}

// postpone reports cause without counting an attempt, so that an outage of any length dead-letters no order.
func (h *orderHandler) postpone(cause error) error {
	return errors.Join(cause, listener.RetryAfter(h.outageDelay, nil))
}
