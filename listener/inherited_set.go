package listener

// inheritedSet is a finishedSet about records that are not queued: a previous owner's, or that of evicted records. It has
// an entry for each unfinished record, which Config.MaxQueuedBytes does not cover. So the entries are kept as a commit
// encodes them, in at most maxSetBytes, and are decoded only while they are in use.
type inheritedSet struct {
	finishedSet        // its incompleteOffsets, blockedKeys and retries are nil while isCompact
	encoded     []byte // nil if the set is empty, or if encoding would truncate it
	isCompact   bool
	retryCount  int
}

// newInheritedSet returns the compact form of set, without its skipped offsets.
func newInheritedSet(set finishedSet) inheritedSet {
	set.skippedOffsets = nil
	inherited := inheritedSet{finishedSet: set}
	if set.isEmpty() {
		return inherited
	}
	encoded := set.encode()
	if decoded := decodeFinishedSet(encoded, false); decoded.end == set.end {
		inherited.encoded = encoded
		inherited.retryCount = len(decoded.retries)
		inherited.compact()
	}
	return inherited
}

// compact frees the decoded entries.
func (s *inheritedSet) compact() {
	if s.encoded != nil {
		s.incompleteOffsets = nil
		s.blockedKeys = nil
		s.retries = nil
		s.isCompact = true
	}
}

// expand decodes the entries, until the next call of compact.
func (s *inheritedSet) expand() {
	if s.isCompact {
		decoded := decodeFinishedSet(s.encoded, false)
		s.incompleteOffsets = decoded.incompleteOffsets
		s.blockedKeys = decoded.blockedKeys
		s.retries = decoded.retries
		s.isCompact = false
	}
}
