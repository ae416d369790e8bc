package transport

import "context"

// ExtraConnection is a connection beyond those of the classes, for the calls that name it in Call.Extra.
//
// It is expendable. Its failures do not count as the broker's. It is closed when another connection to the broker cannot be
// opened, because the broker may be limiting their number.
type ExtraConnection struct {
	client   *Client
	endpoint *endpoint
	slot     connSlot
}

// OpenExtraConnection connects to address. The caller must close the result.
func (c *Client) OpenExtraConnection(ctx context.Context, address string) (*ExtraConnection, error) {
	e := c.retainEndpoint(address)
	extra := &ExtraConnection{client: c, endpoint: e, slot: connSlot{semaphore: make(chan struct{}, 1), isExtra: true}}
	c.mu.Lock()
	e.extraSlots[&extra.slot] = struct{}{}
	c.mu.Unlock()
	if err := c.connect(ctx, e, &extra.slot, address, c.lookUpIdentity(address)); err != nil {
		extra.Close()
		return nil, err
	}
	return extra, nil
}

// Close closes the connection. It must be called once, with no call in progress.
func (x *ExtraConnection) Close() {
	c := x.client
	if x.slot.conn != nil {
		c.closeConnection(&x.slot)
	}
	c.mu.Lock()
	delete(x.endpoint.extraSlots, &x.slot)
	c.mu.Unlock()
	c.releaseEndpoint(x.endpoint)
}

func (c *Client) closeExtraConnections(e *endpoint) {
	c.mu.Lock()
	open := e.appendExtraConns(nil)
	c.mu.Unlock()
	closeAll(open)
}

func (e *endpoint) appendExtraConns(conns []*conn) []*conn {
	for slot := range e.extraSlots {
		if slot.conn != nil {
			conns = append(conns, slot.conn)
		}
	}
	return conns
}
