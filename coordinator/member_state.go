package coordinator

import (
	"fmt"
	"slices"
)

// memberState is a state of a groupProtocol.
type memberState string

const (
	stateUnjoined      memberState = "unjoined"
	statePreparingJoin memberState = "preparing-join" // joins when revocation and any backoff have ended
	stateJoining       memberState = "joining"
	stateAssigning     memberState = "assigning" // classic only: runs the assignor as the leader, or validates the existing assignment
	stateSyncing       memberState = "syncing"   // classic only
	stateStable        memberState = "stable"
	stateLeaving       memberState = "leaving"
)

// validStateTransitions lists the states that can follow each memberState.
var validStateTransitions = map[memberState][]memberState{
	stateUnjoined:      {statePreparingJoin, stateLeaving}, // the coordinator still lists a static member
	statePreparingJoin: {statePreparingJoin, stateJoining, stateLeaving, stateUnjoined},
	stateJoining:       {statePreparingJoin, stateAssigning, stateSyncing, stateStable, stateLeaving, stateUnjoined},
	stateAssigning:     {statePreparingJoin, stateSyncing, stateLeaving, stateUnjoined},
	stateSyncing:       {statePreparingJoin, stateStable, stateLeaving, stateUnjoined},
	stateStable:        {statePreparingJoin, stateLeaving, stateUnjoined},
	stateLeaving:       {stateUnjoined},
}

func (m *baseMember) transitionTo(next memberState) {
	if !slices.Contains(validStateTransitions[m.state], next) {
		panic(fmt.Sprintf("coordinator: invalid member state transition from %s to %s", m.state, next))
	}
	m.state = next
}
