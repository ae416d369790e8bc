package listener

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kafkaconsumer/kafka-consumer/kconsumer"
)

// minDeliveryLimit is the lowest share.delivery.count.limit that a broker accepts.
const minDeliveryLimit = 2

// applyShareDefaults sets the defaults of a share group, and rejects the settings that cannot apply to one.
func (c *Config) applyShareDefaults(v *configValidator) {
	if !c.ShareGroup {
		v.require(c.DeliveryLimit == 0, "DeliveryLimit", "requires ShareGroup")
		return
	}
	c.Order = cmp.Or(c.Order, Unordered)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 3)
	c.Consumer.ShareAcknowledgeMode = cmp.Or(c.Consumer.ShareAcknowledgeMode, kconsumer.AcknowledgeExplicit)
	v.require(c.DeadLetters != nil, "DeadLetters", "ShareGroup requires it, because the broker discards a record after its last delivery")
	v.require(c.DeliveryLimit == 0 || c.DeliveryLimit >= minDeliveryLimit, "DeliveryLimit", fmt.Sprintf("%d is below %d", c.DeliveryLimit, minDeliveryLimit))
	reject := func(isSet bool, field, reason string) {
		v.require(!isSet, field, "cannot be used with ShareGroup: "+reason)
	}
	reject(c.Order != Unordered, "Order", "a share group has no order, so only Unordered is valid")
	reject(c.Consumer.ShareAcknowledgeMode != kconsumer.AcknowledgeExplicit, "Consumer.ShareAcknowledgeMode", "a record is accepted only when its handler has succeeded")
	reject(c.Pattern != "", "Pattern", "a share group subscribes to topics by name")
	reject(len(c.RetryDelays) > 0, "RetryDelays", "a failing record is released to the group instead")
	reject(c.Replay, "Replay", "a share group has no retry topics")
	reject(c.MaxQueuedRecords != 0, "MaxQueuedRecords", "the group config share.partition.max.record.locks is that limit")
	reject(c.RevokeTimeout != 0, "RevokeTimeout", "an acquired record is never revoked")
	reject(c.CloseOptions != nil, "CloseOptions", "a member of a share group always leaves")
	reject(c.Broadcast, "Broadcast", "a share group delivers each record to one member")
	reject(c.Store != nil, "Store", "the broker stores a share group's progress")
}

// validateShareConsumer is validateConsumer for a share group. config must be unable to open a connection.
func (c *Config) validateShareConsumer(config kconsumer.Config, checkSubscription bool) (effective kconsumer.Config, err error) {
	temporary, err := kconsumer.NewShareConsumer(config)
	if err != nil {
		return effective, err
	}
	if checkSubscription {
		err = c.subscribeShare(temporary, c.Topics)
	}
	return temporary.Config(), errors.Join(err, temporary.Close())
}

func (c *Config) subscribeShare(consumer *kconsumer.ShareConsumer, topics []string) error {
	if err := c.checkSinkOverlap(topics); err != nil {
		return err
	}
	return consumer.Subscribe(topics...)
}

// newShareMethodError returns the error for a method of Listener that cannot apply to a share group.
func newShareMethodError(method, reason string) error {
	return fmt.Errorf("%w: Listener.%s cannot be used with Config.ShareGroup: %s", errors.ErrUnsupported, method, reason)
}
