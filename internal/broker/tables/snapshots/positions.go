package snapshots

import (
	"iter"
	"math/bits"
)

// positions is a set of the rows of a file. It takes a bit for each row up to the last that it has.
type positions struct {
	rows  int64
	words []uint64
	count int64
}

func newPositions(rows int64) *positions { return &positions{rows: rows} }

// add ignores a position that is not in the file, as readers do.
func (p *positions) add(position int64) {
	if position < 0 || position >= p.rows || p.has(position) {
		return
	}
	if missing := int(position/64) + 1 - len(p.words); missing > 0 {
		p.words = append(p.words, make([]uint64, missing)...)
	}
	p.words[position/64] |= 1 << (position % 64)
	p.count++
}

func (p *positions) has(position int64) bool {
	return position/64 < int64(len(p.words)) && p.words[position/64]&(1<<(position%64)) != 0
}

// all yields the positions in order.
func (p *positions) all() iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i, word := range p.words {
			for ; word != 0; word &= word - 1 {
				if !yield(int64(i*64 + bits.TrailingZeros64(word))) {
					return
				}
			}
		}
	}
}

// others returns the rows that are not in the set, of a batch that has count rows and begins at the position first.
func (p *positions) others(first, count int64) []int32 {
	rows := make([]int32, 0, count)
	for row := range count {
		if !p.has(first + row) {
			rows = append(rows, int32(row))
		}
	}
	return rows
}
