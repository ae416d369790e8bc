package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kafkaconsumer/kafka-consumer/examples/internal/exampletest"
	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
	"github.com/kafkaconsumer/kafka-consumer/kconsumertest"
)

const (
	customerCount  = 12
	partitionCount = 3 // a customer's partition is its index modulo this
)

// The orders that fail. An ID is "<customer>-<round>".
const (
	declinedOrder     = "c0-2" // dead-lettered by the handler
	liveSkipOrder     = "c1-2" // blocks its key until the running service dead-letters it
	stoppedSkipOrder  = "c2-2" // blocks its key until kconsume dead-letters it
	malformedOrderKey = "c3"
)

// deployment is two instances of the service, their payment service and their operator.
type deployment struct {
	*exampletest.Fixture
	t          *testing.T
	payments   *paymentService
	operator   *operator
	instances  [2]*exampletest.Process
	roundCount int
}

func TestService_RunbookOnRealKafka(t *testing.T) {
	fixture := exampletest.NewRealFixture(t)
	createTopics(fixture, partitionCount)
	d := &deployment{Fixture: fixture, t: t, payments: startPaymentService(t)}
	configPath := fixture.WriteClientFile("auto.commit.interval.ms=100", "default.api.timeout.ms=45000")
	d.operator = newOperator(t, map[string]string{"CONFIG": configPath, "GROUP": d.Group, "TOPIC": d.Topic})
	d.startAll()
	d.produceRound()
	d.waitForUnfinished(0)

	d.surviveOutage()
	d.skipPoisonRecords()
	d.replayDeadLetters()
	d.checkCharges()

	_, err := d.operator.try(`kconsume reset .* --execute`)
	require.Error(t, err, "the group is running")
	d.stopAll()
	d.operator.run(`kconsume reset .* --execute`)
	assert.Equal(t, d.roundCount*customerCount+1, d.operator.readLagReport().Unfinished)
}

func (d *deployment) surviveOutage() {
	d.payments.setStatus(http.StatusServiceUnavailable, allOrders)
	d.produceRound()
	d.WaitUntil("more failures than MaxAttempts", func() bool { return d.payments.countFailures("c0-1") > 10 })
	assert.Regexp(d.t, fmt.Sprintf(`\n%s +\w+ +2 +12 +12 `, d.Group), d.operator.run(`--all-groups`))
	d.restartInstances()
	d.payments.setStatus(0, allOrders)
	d.waitForUnfinished(0)
}

func (d *deployment) skipPoisonRecords() {
	d.payments.setStatus(http.StatusPaymentRequired, declinedOrder)
	d.payments.setStatus(http.StatusBadGateway, liveSkipOrder, stoppedSkipOrder)
	d.ProduceTo(d.Topic, 0, kconsumertest.Record(malformedOrderKey, "not JSON"))
	d.produceRound()
	d.produceRound()
	d.waitForUnfinished(4) // two poison records, and one order behind each
	assert.Contains(d.t, d.operator.run(`lag .* -g \$GROUP$`), "\nUnfinished: 4\n")
	d.restartInstances()

	d.selectPoisonRecord(liveSkipOrder)
	d.WaitUntil("the owner to dead-letter the record", func() bool {
		return slices.ContainsFunc(d.instances[:], func(instance *exampletest.Process) bool {
			d.operator.variables["INSTANCE"] = instance.WaitForOutput(`serving address=(127\.0\.0\.1:\d+)\n`)
			_, err := d.operator.try(`^curl`)
			return err == nil
		})
	})
	d.waitForUnfinished(2)

	d.selectPoisonRecord(stoppedSkipOrder)
	output, err := d.operator.try(`kconsume skip`)
	require.Error(d.t, err)
	assert.Contains(d.t, output, "has 2 members")
	d.stopAll()
	d.operator.run(`kconsume skip`)
	d.startAll()
	d.waitForUnfinished(0)
}

// selectPoisonRecord finds the first blocked record, and requires that it is the expected order.
func (d *deployment) selectPoisonRecord(expectedID string) {
	for _, p := range d.operator.readLagReport().Partitions {
		if p.Unfinished > 0 {
			d.operator.variables["PARTITION"] = strconv.Itoa(p.Partition)
			d.operator.variables["OFFSET"] = strconv.Itoa(*p.Committed)
			break
		}
	}
	require.Contains(d.t, d.operator.run(`-c 1 --json`), expectedID)
}

func (d *deployment) replayDeadLetters() {
	d.payments.setStatus(0, declinedOrder, liveSkipOrder, stoppedSkipOrder)
	d.operator.variables["ERROR_PATTERN"] = "status 402|status 502|skipped"
	assert.Regexp(d.t, `^Replay 3 dead letters(?s:.*)Omitted: 1 by the filters(?s:.*)Nothing was changed`, d.operator.run(`replay .*"$`))
	d.operator.run(`replay .* --execute`)
	d.produceRound()
	d.restartInstances()
	d.waitForUnfinished(0)
}

// checkCharges requires that each valid order was charged once, and in its customer's order unless it was replayed.
func (d *deployment) checkCharges() {
	replayed := []string{declinedOrder, liveSkipOrder, stoppedSkipOrder}
	charged := d.payments.listCharged()
	require.Len(d.t, charged, d.roundCount*customerCount)
	require.Subset(d.t, charged, replayed)
	for customer := range customerCount {
		var expected []string
		for round := range d.roundCount {
			if id := formatOrderID(customer, round); !slices.Contains(replayed, id) {
				expected = append(expected, id)
			}
		}
		actual := slices.DeleteFunc(slices.Clone(charged), func(id string) bool { return !slices.Contains(expected, id) })
		assert.Equal(d.t, expected, actual)
	}

	var deadLettered []string
	for _, r := range d.Read(d.Topic+".dlt", 4) {
		o := order{ID: string(r.Value)}
		_ = json.Unmarshal(r.Value, &o) // the malformed record keeps its value as its ID
		deadLettered = append(deadLettered, o.ID)
	}
	assert.ElementsMatch(d.t, append(replayed, "not JSON"), deadLettered)
}

func formatOrderID(customer, round int) string { return fmt.Sprintf("c%d-%d", customer, round) }

// produceRound writes one order for each customer.
func (d *deployment) produceRound() {
	for partition := range partitionCount {
		var records []kconsumer.Record
		for customer := partition; customer < customerCount; customer += partitionCount {
			id := formatOrderID(customer, d.roundCount)
			key, _, _ := strings.Cut(id, "-")
			records = append(records, kconsumertest.JSON(key, order{ID: id, Cents: 250}))
		}
		d.ProduceTo(d.Topic, int32(partition), records...)
	}
	d.roundCount++
}

func (d *deployment) waitForUnfinished(expectedCount int) {
	d.t.Helper()
	d.WaitUntil(fmt.Sprintf("%d unfinished records", expectedCount), func() bool {
		report := d.operator.readLagReport()
		return report.Unfinished == expectedCount && report.Retries == 0 &&
			!slices.ContainsFunc(report.Partitions, func(p partitionLag) bool { return p.Committed == nil })
	})
}

func (d *deployment) startInstance(index int) {
	d.instances[index] = startService(d.Fixture, d.operator.variables["CONFIG"], "-payments", d.payments.url, "-outage-delay", "50ms")
	waitForReadiness(d.Fixture, d.instances[index])
}

func (d *deployment) startAll() {
	for index := range d.instances {
		d.startInstance(index)
	}
}

func (d *deployment) stopAll() {
	for _, instance := range d.instances {
		instance.Stop()
	}
}

// restartInstances restarts one instance at a time.
func (d *deployment) restartInstances() {
	for index, instance := range d.instances {
		instance.Stop()
		d.startInstance(index)
	}
}
