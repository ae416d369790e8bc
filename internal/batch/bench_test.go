package batch_test

import (
	"fmt"
	"testing"

	"github.com/kafkaconsumer/kafka-consumer/internal/batch/batchtest"
)

// BenchmarkDecode splits and decodes 10,000 tiny records, so that the cost of each batch and record shows.
func BenchmarkDecode(b *testing.B) {
	const records = 10_000
	for _, perBatch := range []int{1, 100} {
		var log []byte
		for first := 0; first < records; first += perBatch {
			log = append(log, batchtest.Dense(batchtest.None, int64(first), perBatch).Encode()...)
		}
		b.Run(fmt.Sprint(perBatch, " to a batch"), func(b *testing.B) {
			buffer, decoder := testPool.NewBuffer(len(log)), newDecoder()
			copy(buffer.Bytes, log)
			for b.Loop() {
				runs, _, _ := splitBuffer(buffer, 0, nil)
				for i := range runs {
					for !runs[i].Done() {
						chunk, err := decoder.Decode(&runs[i], mebibyte)
						if err != nil {
							b.Fatal(err)
						}
						chunk.Release()
					}
					runs[i].Release()
				}
			}
		})
	}
}
