package kafkagocompat

import (
	"errors"
	"fmt"
	"io"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kerr"
)

var (
	errRequiresGroup   = errors.New("the call requires ReaderConfig.GroupID")
	errRequiresNoGroup = errors.New("the call is not supported with ReaderConfig.GroupID")
)

// translateError adds a broker's error code to err's chain as a [kafka.Error]. It removes [io.EOF], which callers take to mean
// that the Reader is closed.
func translateError(err error) error {
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", err.Error(), io.ErrUnexpectedEOF)
	}
	if codeErr, hasCode := errors.AsType[*kerr.Error](err); hasCode {
		return &brokerError{cause: err, code: kafka.Error(codeErr.Code)}
	}
	return err
}

type brokerError struct {
	cause error
	code  kafka.Error
}

func (e *brokerError) Error() string   { return e.cause.Error() }
func (e *brokerError) Unwrap() []error { return []error{e.code, e.cause} }
