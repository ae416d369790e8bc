package kafkagocompat

import (
	"bytes"
	"log/slog"

	"github.com/segmentio/kafka-go"
)

// newLogger returns a logger that writes warnings and errors to errorLogger, and other records to logger. Either may be nil.
func newLogger(logger, errorLogger kafka.Logger) *slog.Logger {
	level := slog.LevelDebug
	switch {
	case logger == nil && errorLogger == nil:
		return slog.New(slog.DiscardHandler)
	case logger == nil:
		level = slog.LevelWarn
	case errorLogger == nil:
		errorLogger = logger
	}
	return slog.New(slog.NewTextHandler(logWriter{logger, errorLogger}, &slog.HandlerOptions{Level: level, ReplaceAttr: omitTime}))
}

func omitTime(groups []string, attr slog.Attr) slog.Attr {
	if len(groups) == 0 && attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}

// logWriter receives one line in each Write, which starts with the record's level.
type logWriter struct{ logger, errorLogger kafka.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	logger := w.logger
	if bytes.HasPrefix(line, []byte("level=WARN")) || bytes.HasPrefix(line, []byte("level=ERROR")) {
		logger = w.errorLogger
	}
	logger.Printf("%s", string(bytes.TrimSuffix(line, []byte("\n"))))
	return len(line), nil
}
