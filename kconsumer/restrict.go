package kconsumer

import (
	"errors"
	"fmt"
)

// ErrRestricted means that a method was called on a view from [Consumer.Restrict] that denies it.
var ErrRestricted = errors.New("the operation is not allowed on this consumer")

// Operations is a set of [Consumer] methods, for [Consumer.Restrict]. Combine the constants with |.
type Operations uint

// The operations that a view can deny.
const (
	OpPoll      Operations = 1 << iota // Poll
	OpCommit                           // the Commit methods, MarkDone and RewindDone
	OpSeek                             // the Seek methods
	OpPause                            // the Pause and Resume methods, and SetBackpressure
	OpSubscribe                        // the Subscribe and Assign methods, AddTopics, RemoveTopics and Unsubscribe
	OpClose                            // the Close methods
)

var operationNames = map[Operations]string{
	OpPoll: "polling", OpCommit: "committing", OpSeek: "seeking", OpPause: "pausing and resuming",
	OpSubscribe: "the subscription", OpClose: "closing",
}

// restriction is what a view denies. The zero value denies nothing.
type restriction struct {
	denied Operations
	owner  string
}

// Restrict returns a view of the same consumer that refuses the denied operations, and any that c refuses. It is for code
// that runs a consumer and also exposes it to its callers, as package listener does.
//
// A denied method has no effect, and returns an error that wraps [ErrRestricted] and names owner, such as "the listener".
// PauseAll and ResumeAll have no result, so they log that error.
func (c *Consumer) Restrict(denied Operations, owner string) *Consumer {
	return &Consumer{consumerState: c.consumerState, restriction: restriction{denied: c.restriction.denied | denied, owner: owner}}
}

func (c *Consumer) checkAllowed(operation Operations) error {
	if c.restriction.denied&operation == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s controls %s", ErrRestricted, c.restriction.owner, operationNames[operation])
}
