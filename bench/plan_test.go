package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parseArgs(args string) (plan, error) {
	return parsePlan(strings.Fields(args), "127.0.0.1:1")
}

func TestParsePlan_Defaults(t *testing.T) {
	p, err := parseArgs("")
	require.NoError(t, err)
	assert.Len(t, p.scenarios, len(scenarios))
	assert.Contains(t, joinNames(p.clients), "ours,ours-release,kconsume,franz-go,", "every client but the baselines")
	assert.Equal(t, 5, p.runs)
	assert.Equal(t, 128<<20, p.liveHeapBytes)
}

func TestParsePlan_SelectsAndScalesScenarios(t *testing.T) {
	p, err := parseArgs("-scenarios wide,small -scale 0.5")
	require.NoError(t, err)
	assert.Equal(t, "wide,small", joinNames(p.scenarios))
	assert.EqualValues(t, 2e6, p.scenarios[0].Records)
}

func TestParsePlan_RejectsInvalidArguments(t *testing.T) {
	for args, expected := range map[string]string{
		"-scenarios small,huge":         `"huge" is not one of 2ms-1p,`,
		"-clients unknown":              `"unknown" is not one of`,
		"-scale 0":                      "-scale",
		"-live-heap -1":                 "-live-heap is -1",
		"-runs 0":                       "-runs",
		"-time-limit 1m":                "-time-limit is 1m0s",
		"-round-trip -1s":               "-round-trip is -1s",
		"-scenarios seek -clients java": "none of the clients java runs in the scenarios seek",
		"small":                         `unexpected argument "small"`,
	} {
		_, err := parseArgs(args)
		assert.ErrorContains(t, err, expected, args)
	}
}

func TestParsePlan_ExpandsSections(t *testing.T) {
	p, err := parseArgs("-scenarios small,listener")
	require.NoError(t, err)
	assert.Equal(t, "small,by-partition,by-key,unordered,5-ms-handler", joinNames(p.scenarios))
}

func TestParsePlan_GroupsScenariosByCluster(t *testing.T) {
	p, err := parseArgs("-scenarios 20ms-1p,small,20ms-1p-send-buffer,kb,20ms-1p-tls")
	require.NoError(t, err)
	assert.Equal(t, "20ms-1p,20ms-1p-tls,small,kb,20ms-1p-send-buffer", joinNames(p.scenarios))
}

func TestParsePlan_RoundTripAppliesOnlyToLoopback(t *testing.T) {
	p, err := parseArgs("-scenarios seek,80ms-1p -round-trip 5ms")
	require.NoError(t, err)
	assert.Equal(t, 5*time.Millisecond, p.scenarios[0].link.RoundTrip)
	assert.Equal(t, 80*time.Millisecond, p.scenarios[1].link.RoundTrip)
}

func TestPlan_BaselineRunsWhereItsClientDoes(t *testing.T) {
	p, err := parseArgs("-scenarios poll-of-1,commits -clients baseline,baseline-release,kconsume")
	require.NoError(t, err)
	assert.Equal(t, "baseline,baseline-release", joinNames(p.getClients(p.scenarios[0])))
	assert.Equal(t, "baseline", joinNames(p.getClients(p.scenarios[1])))
}

func TestScenarios_NamesAreUniqueAndReferencesExist(t *testing.T) {
	names := strings.Split(joinNames(sections), ",")
	for _, s := range scenarios {
		assert.NotContains(t, names, s.name)
		if s.reference != "" {
			assert.Contains(t, names, s.reference)
		}
		names = append(names, s.name)
	}
}
