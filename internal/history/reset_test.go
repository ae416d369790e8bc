package history

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var resetTolerance = Tolerance{
	Total:            tolerance.Total,
	Lookback:         tolerance.Lookback,
	ListOffsetsDelay: time.Second,
	OffsetRetention:  time.Minute,
	RenewalInterval:  30 * time.Second,
}

// parseResetLatest is parseScript for members under ResetLatest. All but "manual" use auto-commit.
func parseResetLatest(t *testing.T, script string) History {
	h := parseScript(t, script)
	for i := range h {
		h[i].ResetLatest = h[i].Kind == Assigned
		h[i].AutoCommit = h[i].Kind == Assigned && h[i].Member != "manual"
	}
	return h
}

// These scripts are prefixes of the test cases.
const (
	// beforeStart writes offsets 0 and 1, which the group must skip.
	beforeStart = "- created; - acknowledged 0 1; wait 2s;"
	// afterStart has member a skip those, finish offset 2, and stop. Offsets 3 and 4 are written after that.
	afterStart = beforeStart + "a assigned; a stored 2; - acknowledged 2; a did 2; a stored 3; a revoked; wait 2s; - acknowledged 3 4;"
	// otherCommit gives the group a commit in a second topic.
	otherCommit = "c assigned @other; c stored 0 @other; c revoked @other;"
	// recreated replaces the topic with one that has offsets 0 and 1.
	recreated = "- deleted; - uncommitted; - created @new; - acknowledged 0 1 @new; wait 2s;"
)

func TestCheck_AcceptsValidResetLatestHistory(t *testing.T) {
	for name, script := range map[string]string{
		"a restart resumes at the commit":    afterStart + "b assigned; b did 3 4; b stored 5",
		"a listener skips old records":       beforeStart + "a assigned; a stored 2; - acknowledged 2; a ran 2; a stored 3",
		"a crash precedes the first commit":  beforeStart + "a assigned; a crashed; - acknowledged 2; wait 5s; b assigned; b stored 3",
		"two members start concurrently":     beforeStart + "a assigned;" + otherCommit + "wait 900ms; - acknowledged 2; a stored 3",
		"a record just before the start":     beforeStart + "- acknowledged 2; a assigned; a stored 2; a did 2; a stored 3",
		"all commits expire, with a warning": afterStart + "wait 1m; - uncommitted; b assigned; b warned; b stored 5",
		"all commits expire, with no skip":   afterStart + "wait 1m; - uncommitted; b assigned; b stored 3; b did 3 4; b stored 5",
		"one commit expires, and records repeat": afterStart + otherCommit +
			"wait 1m; - uncommitted; b assigned; b stored 2; b did 2 3 4; b stored 5",
		"an impaired owner does not renew": beforeStart +
			"a assigned; a stored 2; wait 55s; a impaired 5s; wait 6s; a lost; - uncommitted",
		"a revocation without auto-commit": beforeStart +
			"manual assigned; manual stored 2; wait 20s; manual revoked; wait 41s; - uncommitted",
		"a crash precedes the final commit": beforeStart +
			"a assigned; a stored 2; wait 20s; a revoked; a crashed; wait 41s; - uncommitted",
		"a classic group expires long after its last owner": beforeStart +
			"a assigned; a stored 2; wait 5m; a revoked; wait 1m; - uncommitted",
		"a short ownership does not renew": beforeStart +
			"a assigned; a stored 2; a revoked; wait 59s; b assigned; b crashed; wait 2s; - uncommitted",
		"a deleted topic's commit decreases":     afterStart + "b assigned; - deleted; b stored 0",
		"a topic is deleted with unread records": afterStart + "- deleted; - uncommitted",
		"a re-created topic is read from offset 0": afterStart + otherCommit + recreated +
			"b assigned; b stored 0 @new; b did 0 1 @new; b stored 2 @new",
		"an old commit replaces the re-created topic's": afterStart + otherCommit + "a assigned;" + recreated +
			"b assigned; b did 0 @new; b stored 1 @new; a revoked; a stored 3; b revoked; c assigned; c did 0 1 @new; c stored 2 @new",
		"one ownership spans a re-creation": afterStart + otherCommit + "b assigned; b did 3;" + recreated +
			"b did 4; b did 0 1 @new; b stored 2 @new",
		"OnAssigned is called late for the deleted topic": afterStart + otherCommit + recreated +
			"b assigned; b stored 0 @new; a assigned; b did 0 1 @new; b stored 2 @new; a revoked",
		"a deleted topic's records repeat": afterStart + "b assigned; b did 3; - deleted; b revoked; b assigned; b did 3",
	} {
		t.Run(name, func(t *testing.T) {
			assert.Empty(t, Check(parseResetLatest(t, script), resetTolerance).Violations)
		})
	}
}

func TestCheck_ReportsResetLatestViolations(t *testing.T) {
	skipRules := []Rule{NothingLost, NoEarlyCommit}
	for name, c := range map[string]struct {
		script   string
		expected []Rule
	}{
		"old records are delivered":    {beforeStart + "a assigned; a stored 0; a did 0 1; a stored 2", []Rule{StartsAtEnd}},
		"old records reach a listener": {beforeStart + "a assigned; a stored 0; a ran 0 1; a stored 2", []Rule{StartsAtEnd}},
		"an earlier owner commits after a later one": {
			afterStart + "b assigned; b did 3; c assigned; c stored 3; b did 4; b stored 5", []Rule{NoStaleCommit},
		},
		"a restart ignores the commit": {afterStart + "b assigned; b did 4; b stored 5", skipRules},
		"the initial offset was not committed": {
			beforeStart + "a assigned; - acknowledged 2 3; a delivered 2; a crashed; b assigned; b stored 4", []Rule{NoEarlyCommit, NothingLost},
		},
		"a partition starts after the group": {beforeStart + otherCommit + "- acknowledged 2; a assigned; a stored 3", skipRules},
		"a concurrent start is too slow": {
			beforeStart + "a assigned;" + otherCommit + "wait 1100ms; - acknowledged 2; a stored 3", skipRules,
		},
		"a new topic starts at its end":        {otherCommit + "- created; - acknowledged 0 1; a assigned; a warned; a stored 2", skipRules},
		"a re-created topic starts at its end": {afterStart + otherCommit + recreated + "b assigned; b stored 2 @new", skipRules},
		"a skip precedes the deletion":         {otherCommit + "- created; - acknowledged 0; a assigned; a stored 1; - deleted", skipRules},
		"an old offset is used on a new topic": {
			afterStart + otherCommit + "b assigned;" + recreated + "b did 1 @new; b stored 2 @new", skipRules,
		},
		"an old commit is used on a new topic": {
			afterStart + otherCommit + recreated + "a stored 3; b assigned; b stored 2 @new", skipRules,
		},
		"a re-created topic is never read": {afterStart + recreated, []Rule{NothingLost, Drains}},
		"one commit expires, and another remains": {
			afterStart + otherCommit + "wait 1m; - uncommitted; b assigned; b warned; b stored 5", []Rule{NoEarlyCommit, NothingLost},
		},
		"all commits expire, with no warning": {afterStart + "wait 1m; - uncommitted; b assigned; b stored 5", []Rule{WarnsOfSkip}},
		"the warning precedes the expiry": {
			afterStart + "a warned; wait 1m; - uncommitted; b assigned; b stored 5", []Rule{WarnsOfSkip},
		},
		"a skip follows the restart": {
			afterStart + "wait 1m; - uncommitted; c warned;" + otherCommit + "- acknowledged 5; b assigned; b stored 6", skipRules,
		},
		"an idle commit is not renewed": {
			beforeStart + "a assigned; a stored 2; wait 61s; a revoked; - uncommitted", []Rule{NoPreventableExpiry},
		},
		"a revocation does not renew": {
			beforeStart + "a assigned; a stored 2; wait 20s; a revoked; wait 41s; - uncommitted", []Rule{NoPreventableExpiry},
		},
		"a crash follows no renewal": {
			beforeStart + "a assigned; a stored 2; wait 40s; a crashed; wait 21s; - uncommitted", []Rule{NoPreventableExpiry},
		},
		"records repeat after an expiry was repaired": {
			afterStart + "wait 1m; - uncommitted; b assigned; b stored 3; b did 3; b revoked; a assigned; a did 3 4; a stored 5", []Rule{NoUnforcedDuplicate},
		},
	} {
		t.Run(name, func(t *testing.T) {
			assert.ElementsMatch(t, c.expected, listViolatedRules(Check(parseResetLatest(t, c.script), resetTolerance)))
		})
	}
}

func TestCheck_ResetEarliestSkipsNothing(t *testing.T) {
	report := Check(parseScript(t, beforeStart+"a assigned; a stored 2"), resetTolerance)
	assert.Equal(t, []Rule{NoEarlyCommit, NothingLost}, listViolatedRules(report))
}

func TestCheck_CountsSkippedAndDeletedRecords(t *testing.T) {
	report := Check(parseResetLatest(t, afterStart+"- deleted; - uncommitted"), resetTolerance)
	assert.Equal(t, Report{Acknowledged: 5, Finished: 1, Skipped: 2, Deleted: 2, TotalExpiries: 1}, report)
}
