package main

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

// allOrders is the key of paymentService.statuses that applies to every order.
const allOrders = "*"

// paymentService is the downstream service. It does not deduplicate, so that a test sees each repeated charge.
type paymentService struct {
	url string

	mu           sync.Mutex
	statuses     map[string]int // by order ID; an order that has none is charged
	failureCount map[string]int // by order ID
	charged      []string
}

func startPaymentService(t *testing.T) *paymentService {
	p := &paymentService{statuses: map[string]int{}, failureCount: map[string]int{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var o order
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&o))
		assert.Equal(t, o.ID, r.Header.Get("Idempotency-Key"))
		p.mu.Lock()
		defer p.mu.Unlock()
		if status := cmp.Or(p.statuses[allOrders], p.statuses[o.ID]); status != 0 {
			p.failureCount[o.ID]++
			w.WriteHeader(status)
			return
		}
		p.charged = append(p.charged, o.ID)
	}))
	t.Cleanup(server.Close)
	p.url = server.URL
	return p
}

// setStatus makes the orders fail with status, or succeed if that is 0.
func (p *paymentService) setStatus(status int, ids ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, id := range ids {
		p.statuses[id] = status
	}
}

func (p *paymentService) countFailures(id string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.failureCount[id]
}

func (p *paymentService) listCharged() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.charged)
}
