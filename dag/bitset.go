package dag

import (
	"iter"
	"math/bits"
)

// bitset is a set of small numbers. Its methods never change the receiver.
type bitset []uint64

func (s bitset) with(i int) bitset {
	next := make(bitset, max(len(s), i/64+1))
	copy(next, s)
	next[i/64] |= 1 << (i % 64)
	return next
}

func (s bitset) union(other bitset) bitset {
	if len(s) < len(other) {
		s, other = other, s
	}
	shared := true
	for i, word := range other {
		if word&^s[i] == 0 {
			continue
		}
		if shared {
			s, shared = append(bitset(nil), s...), false
		}
		s[i] |= word
	}
	return s
}

// except yields the members that other lacks, in rising order.
func (s bitset) except(other bitset) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			if i < len(other) {
				word &^= other[i]
			}
			for ; word != 0; word &= word - 1 {
				if !yield(i*64 + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
