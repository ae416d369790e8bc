package fetcher

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// parsePartitionRequest reads "a0@5": partition 0 of topic a, at offset 5. A leader epoch may follow as "e2", and then a topic ID
// other than 1 as "#2".
func parsePartitionRequest(text string) partitionRequest {
	var w partitionRequest
	id := byte(1)
	name, idText, hasID := strings.Cut(text, "#")
	_, _ = fmt.Sscanf(name, "%1s%d@%de%d", &w.Topic, &w.Partition, &w.offset, &w.leaderEpoch) // the epoch is optional
	if hasID {
		id = idText[0] - '0'
	}
	w.topicID[0] = id
	return w
}

// formatRequest gives a request's session and epoch, the partitions that it lists, and those that it forgets.
func formatRequest(request *kmsg.FetchRequest) string {
	var changes []string
	for _, topic := range request.Topics {
		for _, p := range topic.Partitions {
			changes = append(changes, fmt.Sprintf(" +%s%d@%d", topic.Topic, p.Partition, p.FetchOffset))
		}
	}
	for _, topic := range request.ForgottenTopics {
		for _, partition := range topic.Partitions {
			changes = append(changes, fmt.Sprintf(" -%s%d", topic.Topic, partition))
		}
	}
	slices.Sort(changes)
	return fmt.Sprintf("(%d,%d)%s", request.SessionID, request.SessionEpoch, strings.Join(changes, ""))
}

// Each line is the partitions to fetch, the expected request, and its result.
var sessionTranscripts = map[string]string{
	"only changes are listed": `
		a0@0 a1@0 b0@0   | (0,0) +a0@0 +a1@0 +b0@0 | session 7
		a0@0 a1@0 b0@0   | (7,1)                   | session 7
		a0@5 a1@0 b0@0   | (7,2) +a0@5             | session 7
		a0@5 a1@0e1 b0@0 | (7,3) +a1@0             | session 7
		b1@9             | (7,4) +b1@9 -a0 -a1 -b0 | session 7
		a0@5 b1@9        | (7,5) +a0@5             | session 7`,
	"a broker with no slot gets full requests": `
		a0@0 a1@0 | (0,0) +a0@0 +a1@0 | session 0
		a0@0      | (0,0) +a0@0       | session 7
		a0@0      | (7,1)             | session 0
		a0@0      | (0,0) +a0@0       | session 8`,
	"an evicted session is not named again": `
		a0@0 | (0,0) +a0@0 | session 7
		a0@0 | (7,1)       | error 70
		a0@0 | (0,0) +a0@0 | session 8
		a0@0 | (8,1)       | session 8`,
	"a session in an unknown state is replaced": `
		a0@0 | (0,0) +a0@0  | session 7
		a0@0 | (7,1)        | error 71
		a0@0 | (7,0) +a0@0  | session 8
		a0@0 | (8,1)        | error 106
		a0@0 | (8,0) +a0@0  | session 9
		a0@0 | (9,1)        | failed
		a0@0 | (9,0) +a0@0  | mismatch 10
		a0@0 | (10,0) +a0@0 | session 11`,
	"a new topic ID starts a new session": `
		a0@0 b0@0   | (0,0) +a0@0 +b0@0 | session 7
		a0@0#2 b0@0 | (7,0) +a0@0 +b0@0 | session 8`,
	"a change between IDs and names starts a new session": `
		a0@0        | (0,0) +a0@0       | session 7
		a0@0 b0@0#0 | (7,0) +a0@0 +b0@0 | session 8
		a0@0 b0@0#0 | (8,1)             | session 8
		a0@0        | (8,0) +a0@0       | session 9`,
}

func TestFetchSession_Transcripts(t *testing.T) {
	for name, transcript := range sessionTranscripts {
		t.Run(name, func(t *testing.T) {
			var s fetchSession
			for line := range strings.Lines(strings.TrimSpace(transcript)) {
				columns := strings.Split(line, "|")
				var partitions []partitionRequest
				for text := range strings.FieldsSeq(columns[0]) {
					partitions = append(partitions, parsePartitionRequest(text))
				}
				request := kmsg.NewPtrFetchRequest()
				s.fill(request, partitions)
				require.Equal(t, strings.TrimSpace(columns[1]), formatRequest(request), line)

				var outcome string
				var number int32
				_, _ = fmt.Sscan(columns[2], &outcome, &number) // not all have a number
				map[string]func(){
					"session": func() { s.handleResponse(0, number, true) }, "mismatch": func() { s.handleResponse(0, number, false) },
					"error": func() { s.handleResponse(int16(number), 0, true) }, "failed": s.handleFailure,
				}[outcome]()
			}
		})
	}
}

func TestFetchSession_EpochWrapsToOne(t *testing.T) {
	s := fetchSession{id: 7, epoch: math.MaxInt32}
	s.handleResponse(0, 7, true)
	assert.EqualValues(t, 1, s.epoch)
}
