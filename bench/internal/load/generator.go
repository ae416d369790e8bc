package load

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	poolSize     = 50_000
	maxPoolBytes = 64 << 20
	randomSeed   = 1
)

var (
	headerKeys = []string{"trace-id", "span-id", "tenant"}
	fieldNames = []string{
		"user", "order", "session", "device", "amount", "price", "quantity", "status",
		"region", "product", "created", "updated", "source", "version", "account", "score",
	}
)

// An event is the content of a record, apart from its key.
type event struct {
	value   []byte
	headers []kmsg.Header
}

// A generator makes a workload's records. Each depends only on its partition and
// index, so a topic that an earlier run seeded can still be verified.
type generator struct {
	Workload
	pool []event
}

func newGenerator(w Workload) generator {
	random := rand.New(rand.NewPCG(randomSeed, 0))
	pool := make([]event, min(poolSize, w.Records, maxPoolBytes/int64(w.ValueBytes)))
	for i := range pool {
		pool[i].value = randomValue(random, w.ValueBytes)
		if w.HasHeaders {
			pool[i].headers = randomHeaders(random)
		}
	}
	return generator{Workload: w, pool: pool}
}

// record returns a partition's nth record. Its key is its number in the topic,
// unless keys are shared.
func (g generator) record(partition int32, n int64) kmsg.Record {
	key := uint64(n)*uint64(g.Partitions) + uint64(partition)
	hash := rand.NewPCG(randomSeed, key).Uint64()
	if g.Keys > 0 {
		key = hash % g.Keys
	}
	content := g.pool[hash%uint64(len(g.pool))]
	if g.MinValueBytes > 0 {
		content.value = content.value[:g.MinValueBytes+int(hash>>32)%(g.ValueBytes-g.MinValueBytes+1)]
	}
	return kmsg.Record{Key: binary.BigEndian.AppendUint64(nil, key), Value: content.value, Headers: content.headers}
}

// computeTotals returns the totals that a client must compute when it consumes the whole
// workload.
func (g generator) computeTotals() (total Totals) {
	var topic Totals
	for partition := range g.Partitions {
		topic.Add(g.computePrefixTotals(partition, g.RecordsIn(partition)))
	}
	for range g.Topics() {
		total.Add(topic)
	}
	return total
}

// computePrefixTotals returns the totals of a partition's first recordCount records.
func (g generator) computePrefixTotals(partition int32, recordCount int64) (total Totals) {
	for n := range recordCount {
		r := g.record(partition, n)
		total.AddRecord(g.offset(n), r.Key, r.Value)
		for _, h := range r.Headers {
			total.AddHeader(h.Key, h.Value)
		}
	}
	return total
}

// randomValue looks and compresses like a JSON event: recurring field names, with
// ids and numbers that do not repeat. It is truncated to exactly size bytes.
func randomValue(random *rand.Rand, size int) []byte {
	value := []byte{'{'}
	for len(value) < size {
		field := fieldNames[random.IntN(len(fieldNames))]
		if random.IntN(2) == 0 {
			value = fmt.Appendf(value, `"%s_id":"%08x",`, field, random.Uint32())
		} else {
			value = fmt.Appendf(value, `"%s":%d,`, field, random.IntN(100_000))
		}
	}
	return append(value[:size-1], '}')
}

func randomHeaders(random *rand.Rand) []kmsg.Header {
	headers := make([]kmsg.Header, len(headerKeys))
	for i, key := range headerKeys {
		headers[i] = kmsg.Header{Key: key, Value: fmt.Appendf(nil, "%016x", random.Uint64())}
	}
	return headers
}
