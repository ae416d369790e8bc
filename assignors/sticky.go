package assignors

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Sticky balances the members' partition counts and moves as little as it can.
// It interoperates with Java's "sticky".
//
// Its plan is optimal for these objectives, in order of priority:
//  1. the counts are as even as the subscriptions allow;
//  2. the fewest partitions change owner;
//  3. the most partitions have a replica in their owner's rack.
//
// It computes a minimum-cost flow. The search for the last two objectives is
// bounded, which matters only in a group with hundreds of different subscriptions
// that force long chains of moves. Such a plan can take many seconds.
//
// When two members claim a partition, the later generation wins, and a tie
// invalidates both claims.
//
// Members stop consuming during a rebalance. [CooperativeSticky] avoids that.
func Sticky() Assignor { return eagerSticky{} }

// CooperativeSticky reaches the same plan as [Sticky], while members continue
// consuming the partitions that they keep. It interoperates with Java's
// "cooperative-sticky".
//
// A partition that changes owner, or that two members claim with the same
// generation, is unassigned in the first rebalance and assigned to its new owner
// in the second.
func CooperativeSticky() Assignor { return cooperativeSticky{} }

type eagerSticky struct{}

func (eagerSticky) Name() string      { return "sticky" }
func (eagerSticky) Cooperative() bool { return false }

func (eagerSticky) UserData(self Self) []byte {
	if self.Generation == NoGeneration && len(self.Last.Partitions) == 0 {
		return nil
	}
	return claim{self.Last.Partitions, self.Generation}.encode()
}

func (s eagerSticky) Assign(group Group) (Plan, error) { return assignIndexed(s, group) }

func (eagerSticky) assignOwners(g *indexedGroup) []int {
	return computeStickyOwners(g, g.resolveClaims(decodeEagerClaim))
}

type cooperativeSticky struct{}

func (cooperativeSticky) Name() string      { return "cooperative-sticky" }
func (cooperativeSticky) Cooperative() bool { return true }

// UserData is for leaders that are too old to read the subscription's generation.
func (cooperativeSticky) UserData(self Self) []byte { return kbin.AppendInt32(nil, self.Generation) }

func (s cooperativeSticky) Assign(group Group) (Plan, error) { return assignIndexed(s, group) }

func (cooperativeSticky) assignOwners(g *indexedGroup) []int {
	owners := computeStickyOwners(g, g.currentOwners())
	for p, currentOwner := range g.currentOwners() {
		if currentOwner != noOwner && currentOwner != owners[p] {
			owners[p] = noOwner
		}
	}
	return owners
}

// computeStickyOwners returns the optimal owner table for the objectives listed
// for Sticky.
func computeStickyOwners(g *indexedGroup, claimedOwners []int) []int {
	previousOwners := g.filterSubscribers(claimedOwners)
	if owners, ok := assignGreedily(g, previousOwners); ok {
		return owners
	}
	return computeBalancedOwners(g, previousOwners)
}

// assignGreedily retains previousOwners, and assigns the other partitions
// round-robin to local members with capacity. If that assigns them all, the plan
// is optimal: counts are balanced, no partition moved and no new assignment is
// remote. It usually succeeds after a member leaves, and in the second cooperative
// rebalance.
func assignGreedily(g *indexedGroup, previousOwners []int) (owners []int, ok bool) {
	q := newQuota(g.partitionCount, len(g.members))
	for _, m := range previousOwners {
		if m != noOwner && !q.tryAcquire(m) {
			return nil, false
		}
	}
	owners = slices.Clone(previousOwners)
	cursor := 0
	for _, t := range g.topics {
		for number := range t.partitions {
			for attempts := 0; owners[t.first+number] == noOwner; attempts++ {
				if attempts == len(t.subscribers) {
					return nil, false
				}
				m := t.subscribers[cursor%len(t.subscribers)]
				if !t.partitions[number].isRemoteFrom(g.members[m].Rack) && q.tryAcquire(m) {
					owners[t.first+number] = m
				}
				cursor++
			}
		}
	}
	return owners, true
}
