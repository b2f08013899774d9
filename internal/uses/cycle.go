package uses

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// leaders holds the keepers that are at work in this process.
var leaders sync.Map

// peers returns the keepers of k's manager, k among them.
func (k *Keeper) peers() (peers []*Keeper) {
	for other := range leaders.Range {
		if other := other.(*Keeper); other != k && other.opts.View.Config == k.opts.View.Config {
			peers = append(peers, other)
		}
	}
	return append(peers, k)
}

// claimsOf returns what the index says that an object claims.
func (k *Keeper) claimsOf(ref ledger.Ref) []ledger.Ref {
	k.mu.Lock()
	defer k.mu.Unlock()
	if u := k.byKey[ref.Key()]; u != nil && ref.GroupKind() == k.opts.Kind.GVK.GroupKind() {
		return slices.SortedFunc(maps.Keys(u.claims), ledger.Ref.Compare)
	}
	return nil
}

// checkNoCycle refuses a claim on an object that already uses self, directly or through others: none of
// them could ever be deleted. It sends no request, so beyond the used object's own ledgers it sees only
// the claims that the controllers of this manager have in their caches.
func (k *Keeper) checkNoCycle(self, ref ledger.Ref, used *summary) error {
	peers, cameFrom := k.peers(), map[ledger.Ref]ledger.Ref{ref: self}
	for queue := []ledger.Ref{ref}; len(queue) > 0; queue = queue[1:] {
		var next []ledger.Ref
		if queue[0] == ref {
			next = slices.Clone(used.claims)
		}
		for _, peer := range peers {
			next = append(next, peer.claimsOf(queue[0])...)
		}
		for _, claimed := range next {
			if _, seen := cameFrom[claimed]; !seen {
				cameFrom[claimed], queue = queue[0], append(queue, claimed)
			}
		}
		if last, closes := cameFrom[self]; closes {
			var chain []string
			for ; last != self; last = cameFrom[last] {
				chain = append(chain, last.String())
			}
			slices.Reverse(chain)
			return fmt.Errorf("it cannot use %s, which uses this object: none of them could be deleted first, so remove one of the references",
				strings.Join(chain, ", which uses "))
		}
	}
	return nil
}
