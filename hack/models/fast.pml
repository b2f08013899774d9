/* Holds, where one process sees every user: no mark and no list.

   One used object X; two users, each with one pass at a time; one remover.
   The process may crash at any step, any number of times, and any write may land late, also after
   a restart. The caches lag. One lock covers `sure` and the view of the claims.

   TEARDOWN  `term` is the record of a teardown, and may go again; without it, X is deleted
   LIVE      check liveness
   M_...     one rule removed: see the script `check` */

#ifndef EDITS
#define EDITS 2
#endif
#define DEL 6 /* a user's generation: odd names X, even names another object, DEL is terminating */
#define namesX(g) (g % 2)
#define PENDING 1
#define HELD 2

byte gen[2] = 1, claim[2], edits;
bit hold, term, calm;
byte lateU[2];             /* writes on their way: bit v sets the claim to v */
bit lateHold, lateRemove;

/* The process: its caches, with whether each has the current version, and its memory. */
byte vGen[2] = 1, vClaim[2];
bit vCur[2] = 1, vHold, vCurX = 1;
bit removing; /* a removal has been decided, and has not returned */
bit sure;     /* this process has written the hold, was answered, and has begun no removal since */
bit removeCur;
mtype = { Claim, Look, Hold, Sure, Run, Leave, Drop, Early };
mtype step[2];
byte G[2], C[2];
bit cur[2], curX[2];

byte used[2]; /* the generation that ran with X, until a move or Delete is done */
#define LOST (term && !hold)
#define SAFE assert(!(LOST && (used[0] || used[1])))

inline wroteU(i) { vCur[i] = 0; cur[i] = 0; lateU[i] = 0 }
inline seeU(i) { vGen[i] = gen[i]; vClaim[i] = claim[i]; vCur[i] = 1 }
inline seeX() { vHold = hold; vCurX = 1 }
inline wroteX() {
	vCurX = 0; curX[0] = 0; curX[1] = 0; lateHold = 0;
#ifndef M_REMOVE_BLIND
	removeCur = 0; lateRemove = 0;
#endif
	SAFE
}
inline endPass(i) { step[i] = 0; G[i] = 0; C[i] = 0; cur[i] = 0; curX[i] = 0 }

#define u _pid
#define at step[u]
inline write(v, next) {
	if
	:: cur[u] ->
		claim[u] = v; wroteU(u); C[u] = v; cur[u] = 1; at = next;
#ifndef M_NO_OVERLAY
		seeU(u)
#endif
	:: cur[u] && !calm -> lateU[u] = lateU[u] | 1 << v; at = 0
	:: cur[u] && !calm -> claim[u] = v; wroteU(u); at = 0 /* the reply is lost */
	:: else -> seeU(u); at = 0
	fi
}
#ifdef M_TRUST_CACHE
#define SURE vHold
#else
#define SURE sure
#endif
#define WORK (vCur[u] && (namesX(gen[u]) -> used[u] != gen[u] && !LOST : claim[u]))

active [2] proctype pass() {
end:	do
	:: atomic {
		if
		:: !at && (!calm || WORK) ->
			G[u] = vGen[u]; C[u] = vClaim[u]; cur[u] = vCur[u];
#ifdef M_NO_OVERLAY
			if :: skip :: G[u] = gen[u]; C[u] = claim[u]; cur[u] = 1 fi;
#endif
			if
			:: !namesX(G[u]) -> at = (C[u] -> Leave : 0)
			:: namesX(G[u]) -> at = (C[u] == HELD -> Run : (C[u] -> Look : Claim))
			fi
#ifdef M_SURE_FIRST
		:: at == Claim && sure -> at = Early
		:: at == Early -> write(PENDING, Sure)
#endif
#ifdef M_HELD_AT_ONCE
		:: at == Claim && sure -> write(HELD, Run)
#endif
		:: at == Claim -> write(PENDING, Look)
		:: at == Look -> if :: SURE -> at = Sure :: else -> curX[u] = vCurX; at = Hold fi
		:: at == Hold -> /* a write that raises X's version, even if the hold is on */
			if
			:: curX[u] && !LOST -> hold = 1; wroteX(); seeX(); sure = 1; at = Sure
			:: curX[u] && !LOST && !calm -> lateHold = 1; at = 0
			:: curX[u] && LOST -> at = Drop
			:: else -> seeX(); at = 0
			fi
		:: at == Sure -> write(HELD, Run)
		:: at == Run -> used[u] = G[u]; SAFE; at = 0 /* some instant of CreateOrUpdate with X */
		:: at == Leave -> used[u] = 0; at = Drop     /* Delete, or a pass with the new keys, is done */
		:: at == Drop -> write(0, 0)
		:: at && !calm -> at = 0
		fi;
		if :: !at -> endPass(u) :: else fi
	}
	od
}

active proctype remover() {
end:	do
	:: d_step {
		!removing && vHold && !vClaim[0] && !vClaim[1] ->
		removing = 1; removeCur = vCurX;
#ifdef M_REMOVE_BLIND
		removeCur = 1;
#endif
#ifndef M_STAY_SURE
		sure = 0
#endif
	}
	:: atomic {
		removing ->
		if
		:: removeCur -> hold = 0; wroteX(); seeX()
		:: removeCur && !calm -> lateRemove = 1
		:: else -> seeX()
		fi;
		removing = 0; removeCur = 0
	}
	od
}

#define USER(i) \
	:: d_step { !calm && gen[i] < DEL && edits < EDITS -> edits++; gen[i]++; wroteU(i) } \
	:: d_step { !calm && gen[i] < DEL -> gen[i] = DEL; wroteU(i) } \
	:: d_step { lateU[i] & 1 -> claim[i] = 0; wroteU(i) } \
	:: d_step { lateU[i] & 2 -> claim[i] = 1; wroteU(i) } \
	:: d_step { lateU[i] & 4 -> claim[i] = 2; wroteU(i) } \
	:: d_step { !vCur[i] -> seeU(i) }

active proctype world() {
end:	do
	USER(0)
	USER(1)
	:: d_step { !vCurX -> seeX() }
	:: d_step { !calm && !term -> term = 1; wroteX() }
#ifdef TEARDOWN
	:: d_step { !calm && term -> term = 0; wroteX() }
#endif
	:: d_step { lateHold -> hold = 1; wroteX() }
	:: d_step { lateRemove -> lateRemove = 0; hold = 0; wroteX() }
	:: d_step { /* a crash; the next process begins with caches that are current */
		!calm -> endPass(0); endPass(1); removing = 0; removeCur = 0; sure = 0;
#ifdef M_OLD_START
		vClaim[0] = 0; vGen[0] = 1; vCur[0] = 0;
#else
		seeU(0);
#endif
		seeU(1); seeX();
#ifdef M_SURE_AT_START
		sure = hold
#endif
	}
#ifdef LIVE
	:: d_step { !calm -> calm = 1 }
#endif
	od
}

#ifdef LIVE
ltl settles { (<> calm) -> <> [] (!hold || namesX(gen[0]) || namesX(gen[1])) }
#endif
