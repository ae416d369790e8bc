package kafkatest

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// SetSessionTimeout sets a group's session timeout under KIP-848, where it is a group config on the broker, and waits
// until it applies. The real test broker's default is two seconds, which a member on a busy machine can exceed. Its
// maximum is one minute.
func (c *Cluster) SetSessionTimeout(group string, timeout time.Duration) {
	c.t.Helper()
	c.SetGroupConfig(group, "consumer.session.timeout.ms="+strconv.FormatInt(timeout.Milliseconds(), 10))
}

// SetGroupConfig sets group configs of the form "key=value", and waits until a broker has them. The group need not exist.
func (c *Cluster) SetGroupConfig(group string, settings ...string) {
	c.t.Helper()
	ctx := Context(c.t)
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
	}
	alter := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
	altered, err := alter.RequestWith(ctx, c.producer)
	require.NoError(c.t, err)
	require.NoError(c.t, kerr.ErrorForCode(altered.Resources[0].ErrorCode), "%v", settings)

	describe := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
	}}}
	WaitUntil(c.t, "the broker has the group's configs", func() bool {
		described, err := describe.RequestWith(ctx, c.producer)
		require.NoError(c.t, err)
		missing := slices.Clone(settings)
		for _, config := range described.Resources[0].Configs {
			missing = slices.DeleteFunc(missing, func(setting string) bool { return config.Value != nil && setting == config.Name+"="+*config.Value })
		}
		return len(missing) == 0
	})
}
