package link

import (
	"context"
	"slices"
	"sync"
)

// Pruning deletes children of a set that cannot be made again.
type Pruning struct {
	// Names are theirs, for people.
	Names []string
	// IsTeardown is set if the set has had Delete, and HasData if one of the children holds data.
	IsTeardown, HasData bool
	// Run may ask for another pass. If it does, or fails, it leaves the other prunings to that pass.
	Run func(context.Context) (again bool, err error)
}

// Prunings puts those of one function or graph in the order of a deletion, since a later set may need
// what an earlier one is about to prune. It is safe for concurrent use.
type Prunings struct {
	mu                sync.Mutex
	tornDown, staying [][]Pruning
}

// PruningsOf returns those of the step that ctx names, or else the pass's own.
func PruningsOf(ctx context.Context, pass Pass) *Prunings {
	if ofStep := StepOf(ctx).Prunings; ofStep != nil {
		return ofStep
	}
	return pass.Prunings()
}

// Add takes what one call has left. Calls of CreateOrUpdate come in the order of creation, and those of Delete in the reverse.
func (p *Prunings) Add(isDelete bool, inOrder ...Pruning) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case len(inOrder) == 0:
	case isDelete:
		p.tornDown = append(p.tornDown, inOrder)
	default:
		p.staying = slices.Insert(p.staying, 0, inOrder)
	}
}

// InOrder returns all. What is torn down is never before what stays, so it goes first.
func (p *Prunings) InOrder() []Pruning {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Concat(slices.Concat(p.tornDown, p.staying)...)
}
