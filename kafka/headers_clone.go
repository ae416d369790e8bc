package kafka

// AppendClone appends h's encoded form to buffer. It returns headers that reference that copy, which stay valid after
// [Records.Release], and the extended buffer. [Record.Size] includes the number of bytes that it appends.
func (h Headers) AppendClone(buffer []byte) (clone Headers, extended []byte) {
	if len(h.encoded) == 0 {
		return Headers{}, buffer
	}
	extended = append(buffer, h.encoded...)
	return Headers{sliceField(extended, len(buffer), len(h.encoded))}, extended
}
