package fetcher

import (
	"context"
	"time"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch"
	"github.com/kafkaconsumer/kafka-consumer/internal/transport"
)

// maxPieceBytes is the most that one allocation has of a partition's records, unless one batch is larger. It bounds what a
// record that the application keeps pins, whatever the fetch size. A piece is also the unit of parallel decoding.
const maxPieceBytes = 1 << 20

// recordPiece is a part of one partition's records in a Fetch response.
type recordPiece struct {
	offsetRange             // with an empty run if it has no whole batch
	readBytes   int         // that it took from the response
	isLast      bool        // of its partition
	sizes       batch.Sizes // of the partition's batches so far
	batchErr    error       // follows the run
}

// readResponse streams a response from the socket. Each piece of a partition's records is buffered as soon as it is read, so
// decoding overlaps reading.
func (l *fetchLoop) readResponse(ctx context.Context, fetch *inFlightFetch, body *transport.Body) error {
	if err := body.CheckSize(); err != nil {
		l.reportOversizedBatch(fetch, body, err)
		return err
	}
	if err := l.waitForAdmission(ctx, fetch, body.Remaining()); err != nil {
		return err
	}
	for response := range fetch.parsePartitions(body, l.fetcher.config.ReadCommitted) {
		index, isExpected := l.connection.session.handlePartition(response)
		if !isExpected {
			fetch.hasStrayPartition = true
			body.Skip(response.size)
			continue
		}
		fetch.partitionCount++
		l.readRecords(&l.connection.ranges[index], response, body)
	}
	return body.Err()
}

// waitForAdmission waits until a response of that size may be read.
func (l *fetchLoop) waitForAdmission(ctx context.Context, fetch *inFlightFetch, size int) error {
	f := l.fetcher
	f.update(func() {
		f.scheduler.admitResponse(l.connection, size, time.Now())
		f.allocateMemory()
	})
	if admitted := fetch.reservation.admitted; admitted != nil {
		select {
		case <-admitted:
			fetch.readStartedAt = time.Now()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// readRecords reads the records of one partition into its buffer.
func (l *fetchLoop) readRecords(r *requestedRange, response *partitionResponse, body *transport.Body) {
	splitter := batch.NewSplitter(r.start, response.aborted)
	splitter.KeepsFirstBatch = r.isAhead // the range before it may end where that batch starts
	reader := pieceReader{body: body, pool: &l.fetcher.buffers, splitter: splitter, unreadBytes: response.size}
	defer reader.releaseBuffer()
	isSkipped := response.errorCode != 0 || l.connection.inFlight.isDiscarded
	for piece := (recordPiece{}); !piece.isLast; {
		piece = reader.readPiece(isSkipped)
		if body.Err() != nil {
			piece.run.Release()
			return
		}
		l.fetcher.update(func() { l.bufferPiece(r, response, piece) })
	}
}

// bufferPiece needs Fetcher.mu.
func (l *fetchLoop) bufferPiece(r *requestedRange, response *partitionResponse, piece recordPiece) {
	f := l.fetcher
	if !piece.run.Done() && r.isCurrent() {
		f.fetchedBytes.Add(int64(piece.readBytes))
	}
	if added := f.scheduler.handlePartition(l.connection, r, response, piece, time.Now()); len(added) > 0 {
		f.pool.enqueue(r.partition, added)
		f.startWorkers()
	}
	f.offer(r.partition)
}

// pieceReader divides one partition's records into allocations that end at batch boundaries.
type pieceReader struct {
	body        *transport.Body
	pool        *batch.Pool
	splitter    batch.Splitter
	unreadBytes int

	buffer *batch.Buffer // of the last piece
	rest   []byte        // the start of a batch, at the end of buffer
}

// readPiece reads the next piece. With isSkipped, it discards all records instead.
func (r *pieceReader) readPiece(isSkipped bool) (piece recordPiece) {
	unreadBefore, isFirst := r.unreadBytes, r.buffer == nil
	piece.start = r.splitter.Next
	if !isSkipped && r.unreadBytes > 0 {
		piece.size = r.computePieceSize()
		r.fillBuffer(piece.size)
		if r.body.Err() == nil {
			piece.run, r.rest, piece.batchErr = r.splitter.Split(r.buffer)
		}
	}
	if isFirst {
		piece.start = r.splitter.Start
	}
	piece.isLast = piece.run.Done() || piece.batchErr != nil || r.unreadBytes == 0
	if piece.isLast {
		r.body.Skip(r.unreadBytes)
		r.unreadBytes = 0
	}
	piece.end, piece.sizes, piece.readBytes = r.splitter.Next, r.splitter.Sizes, unreadBefore-r.unreadBytes
	return piece
}

// computePieceSize assumes that batches are about as large as the next one, so that little of the piece is left to copy.
func (r *pieceReader) computePieceSize() int {
	available := len(r.rest) + r.unreadBytes
	if available <= maxPieceBytes {
		return available
	}
	var prefix [batch.SizePrefixBytes]byte
	known := copy(prefix[:], r.rest)
	copy(prefix[known:], r.body.Peek(len(prefix)-known))
	batchSize := batch.ReadSize(prefix[:])
	switch {
	case batchSize > int64(available): // it is cut off, so only its header is needed, for validation
		return max(len(r.rest), batch.HeaderSize)
	case batchSize > maxPieceBytes:
		return int(batchSize)
	case batchSize < maxPieceBytes/32:
		return maxPieceBytes
	}
	size := maxPieceBytes / int(batchSize) * int(batchSize)
	return min(size+size/64, maxPieceBytes)
}

func (r *pieceReader) fillBuffer(size int) {
	buffer := r.pool.NewBuffer(size)
	copied := copy(buffer.Bytes, r.rest)
	r.releaseBuffer()
	r.buffer, r.rest = buffer, nil
	r.body.Fill(buffer.Bytes[copied:])
	r.unreadBytes -= size - copied
}

func (r *pieceReader) releaseBuffer() {
	if r.buffer != nil {
		r.buffer.Release()
	}
}

// reportOversizedBatch finds the batch that makes a response too large, so that only its partition gets sizeErr. Only a
// partition's first batch can exceed the request's limit.
func (l *fetchLoop) reportOversizedBatch(fetch *inFlightFetch, body *transport.Body, sizeErr error) {
	f := l.fetcher
	f.update(func() { fetch.mayLongPoll = false })
	for response := range fetch.parsePartitions(body, f.config.ReadCommitted) {
		var header [batch.HeaderSize]byte
		if response.size <= max(fetch.maxBytes, len(header)) {
			body.Skip(response.size)
			continue
		}
		body.Fill(header[:])
		if index, isExpected := l.connection.session.handlePartition(response); isExpected && body.Err() == nil {
			fetch.isOversizeReported = true
			r := &l.connection.ranges[index]
			piece := recordPiece{offsetRange: offsetRange{start: r.start, end: r.start}, isLast: true, batchErr: batch.NewError(header, sizeErr)}
			f.update(func() { l.bufferPiece(r, response, piece) })
		}
		return
	}
}
