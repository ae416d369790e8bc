package kafkawatermill

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

type valueKey struct{}

func TestRecordContext_EndCancelsBeforeOrAfterFirstUse(t *testing.T) {
	parent := context.WithValue(t.Context(), valueKey{}, "value")
	for name, useAndEnd := range map[string]func(*recordContext){
		"before": func(c *recordContext) {
			assert.NoError(t, c.Err())
			c.end()
		},
		"after": (*recordContext).end,
		"concurrently": func(c *recordContext) {
			var users sync.WaitGroup
			for range 4 {
				users.Go(func() { <-c.Done() })
			}
			c.end()
			users.Wait()
		},
	} {
		ctx := &recordContext{parent: parent}
		useAndEnd(ctx)
		assert.ErrorIs(t, ctx.Err(), context.Canceled, name)
		assert.Equal(t, "value", ctx.Value(valueKey{}), name)
	}
}
