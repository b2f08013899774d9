/* Holds, where no process sees every user.

   One used object X, two users, two processes. Each process has a worker and a remover. Either
   worker may take either user at any time, which covers every move between shards and any overlap.
   Until `calm`, any step may be the last before a crash, any write may land late, and a user's
   copy may be any version that it ever had.

   Versions and tokens are not counted. A mask says whose copy is still current, and a write clears it.

   TEARDOWN    X is torn down while it lives; without it, X is deleted
   STRICT      also protect a CreateOrUpdate that a finished move or Delete has overtaken
   UNTIDY      leave out the reductions of tidy()
   LIVE        check liveness
   M_...       one rule removed: see the script `check` */

#ifndef USERS
#define USERS 2
#endif
#ifndef EDITS
#define EDITS 2 /* changes of a reference, in all; 3 at most */
#endif
#ifndef WORKERS
#define WORKERS 2
#endif

/* A user's generation: odd names X, even names another object, DEL is terminating. */
#define DEL 6
#define namesX(g) (g % 2)
#define PENDING 1
#define HELD 2
byte gen[2] = 1, claim[2], edits;
int past[2]; /* each (gen, claim) so far that had a claim, as bit 3*gen + claim */

#define RECORD 1 /* X's ledger says that a teardown has begun */
#define TORN 2   /* X is released: no ledger, and its Condition is False */
bit hold, mark, term, want;
byte shut;

byte curU[2], curX, curM; /* who has the current version of a user, of X, of the mark */
#define ME (1 << _pid)
#define LATE 128 /* in curM: a removal on its way */
byte lateU[2];   /* writes on their way: bit v sets the claim to v */
bit lateOpen;
bit calm, due;
#ifdef M_CACHED_X
bit sawHold; /* some cache may still show the hold with no mark */
#endif

/* Safety. used and ended are the newest generation that ran with X, and that finished a move or Delete. */
byte used[2], ended[2];
bit down; /* X's Delete has begun under a teardown, and no CreateOrUpdate has followed */
#define LOST (down || term && !hold) /* for a terminating X, Delete and vanishing need nothing more */
#define SAFE assert(!(LOST && (used[0] > ended[0] || used[1] > ended[1])))

inline wroteU(i) {
	curU[i] = 0;
#ifdef M_DROP_BY_VALUE
	lateU[i] = lateU[i] & 1;
#else
	lateU[i] = 0;
#endif
	past[i] = past[i] | (claim[i] > 0) << (3 * gen[i] + claim[i])
}
inline setClaim(i, v) {
	claim[i] = v; wroteU(i); lateU[i] = 0;
#ifdef M_NO_RETRY
	due = due || !v;
#endif
#if WORKERS == 1 && !defined(M_OLD_COPY)
	past[i] = (claim[i] > 0) << (3 * gen[i] + claim[i]) /* no copy is older than our own last write */
#endif
}
inline wroteX() {
	curX = 0;
#ifndef M_REOPEN_BY_VALUE
	lateOpen = 0;
#endif
#ifdef M_CACHED_X
	sawHold = sawHold || hold && !mark;
#endif
	SAFE
}
inline setMark(v) {
	mark = v;
#ifndef M_NO_TOKEN
	curM = 0;
#endif
	wroteX()
}
inline addHold() {
	hold = 1;
#ifdef M_HOLD_KEEPS_MARK
	wroteX()
#else
	setMark(0)
#endif
}
inline removeHold() { hold = 0; setMark(0) }

#ifdef M_DROP_BY_VALUE
#define SAME (curU[u] & ME || !namesX(g) && claim[u] == c)
#else
#define SAME (curU[u] & ME)
#endif
#ifdef M_HOLD_BLIND
#define MAY_HOLD (!term)
#else
#define MAY_HOLD (curX & ME)
#endif
#if defined(M_IGNORE_RECORD)
#define OPEN (!term && shut != TORN)
#elif defined(M_IGNORE_CONDITION)
#define OPEN (!term && shut != RECORD)
#else
#define OPEN (!term && !shut)
#endif
#if defined(M_TRUST_CLAIM)
#define KNOWN c
#else
#define KNOWN (c == HELD)
#endif

mtype = { Claim, Look, Clear, Hold, Sure, Run, Leave, Drop, List, Remove, Unmark, Mark, Record, Delete, Release, Reopen }

/* The next step of each thread (workers, removers, X's controller), and each worker's copy. */
mtype step[5];
byte U[2], G[2], C[2];
#define at step[_pid]
#define u U[_pid]
#define g G[_pid]
#define c C[_pid]

/* To keep the states few, forget what can no longer matter: a thread whose next write must fail,
   and a copy from before a finished move or Delete. */
#if defined(STRICT) || defined(STRICT_DELETE) || defined(M_HELD_BLIND) || defined(UNTIDY)
#define OVER(i) 0
#else
#define OVER(i) ended[i]
#endif
#if defined(M_DROP_BY_VALUE) || defined(M_HELD_BLIND) || defined(M_HOLD_FIRST) || defined(UNTIDY)
#define DOOMED(p) false
#else
#define DOOMED(p) (!(curU[U[p]] >> p & 1) && step[p] != Run && step[p] != Leave)
#endif
inline tidyWorker(p) {
	if
	:: !step[p] || DOOMED(p) || namesX(G[p]) && G[p] < OVER(U[p]) ->
		curU[U[p]] = curU[U[p]] & ~(1 << p); curX = curX & ~(1 << p); step[p] = 0; U[p] = 0; G[p] = 0; C[p] = 0
	:: else
	fi
}
inline tidyUser(i) {
	past[i] = past[i] >> 3 * (OVER(i) + 1) << 3 * (OVER(i) + 1);
}
inline tidyRemover(p) {
#if !defined(M_REMOVE_BLIND) && !defined(M_NO_TOKEN) && !defined(LIVE) && !defined(UNTIDY)
	if :: step[p] != Mark && !(curM >> p & 1) -> step[p] = 0 :: else fi;
#endif
	skip
}
inline tidy() {
	d_step {
		tidyWorker(0);
#if WORKERS > 1
		tidyWorker(1);
#endif
		tidyUser(0); tidyUser(1); tidyRemover(WORKERS); tidyRemover((WORKERS + 1))
	}
}

/* Write the claim if the user's version is that of our copy. */
inline write(v, next) {
	if
	:: SAME -> setClaim(u, v); c = v; curU[u] = ME; at = next
	:: SAME && !calm -> lateU[u] = lateU[u] | 1 << v; at = 0
	:: else -> at = 0
	fi
}
#define work(i) (i < USERS && (namesX(gen[i]) -> used[i] != gen[i] && (hold || OPEN) : claim[i]))

active [WORKERS] proctype worker() {
end:	do
	:: atomic {
		if
		:: !at && (!calm || work(0) || work(1)) ->
			if :: !calm || work(0) :: USERS > 1 && (!calm || work(1)) -> u = 1 fi;
			if
			:: g = gen[u]; c = claim[u]; curU[u] = curU[u] | ME
#define OLD(a, b) :: !calm && past[u] >> (3 * a + b) & 1 -> g = a; c = b
			/* An old copy with no claim could only try a write, which would fail. */
			OLD(1, 1) OLD(1, 2) OLD(2, 1) OLD(2, 2) OLD(3, 1) OLD(3, 2) OLD(4, 1) OLD(4, 2) OLD(DEL, 1) OLD(DEL, 2)
			fi;
#if WORKERS == 1 && !defined(M_OLD_COPY)
			past[u] = past[u] >> 3 * g << 3 * g; /* nor is a later copy older than this one */
#endif
			if
			:: !namesX(g) -> at = (c -> Leave : 0)
#ifdef M_HOLD_FIRST
			:: namesX(g) -> at = (KNOWN -> Run : Look)
#else
			:: namesX(g) -> at = (KNOWN -> Run : (c -> Look : Claim))
#endif
			fi
#ifdef M_HOLD_FIRST
		:: at == Claim -> write(PENDING, Run)
		:: at == Sure -> at = (c -> Run : Claim)
#else
		:: at == Claim -> write(PENDING, Look)
#ifdef M_HELD_BLIND
		:: at == Sure && claim[u] == PENDING -> setClaim(u, HELD); at = Run
#endif
		:: at == Sure -> write(HELD, Run)
#endif
		:: at == Look -> /* read X from the server */
			if
#ifdef M_CACHED_X
			:: sawHold -> at = Sure
#endif
#ifdef M_IGNORE_MARK
			:: hold -> at = Sure
#else
			:: hold -> at = (mark -> Clear : Sure)
#endif
			:: !hold && OPEN -> curX = curX | ME; at = Hold
			:: !hold && !OPEN -> at = (c -> Drop : 0)
			fi
		:: at == Clear ->
#ifdef M_CLEAR_BLIND
			setMark(0); at = Sure
#else
			if :: hold -> setMark(0); at = Sure :: else -> at = 0 fi
#endif
		:: at == Hold ->
			if
			:: MAY_HOLD -> addHold(); at = Sure
			:: else -> at = 0
			fi
		:: at == Run -> /* some instant of CreateOrUpdate with X */
			used[u] = (g > used[u] && g > ended[u] -> g : used[u]); at = 0;
#ifdef STRICT
			assert(!LOST);
#endif
			SAFE
		:: at == Leave -> /* Delete, or CreateOrUpdate with the new keys, is done */
#ifdef STRICT_DELETE
			assert(!(LOST && g == DEL));
#endif
#ifndef M_DROP_EARLY
			ended[u] = (g > ended[u] -> g : ended[u]);
			used[u] = (used[u] > ended[u] -> used[u] : 0);
#endif
			at = Drop
		:: at == Drop -> write(0, 0)
		:: at && !calm -> at = 0 /* a lost reply, a failure or a crash */
		fi;
		tidy()
	}
	od
}

#define CLAIMED (claim[0] || claim[1])
#if defined(M_NO_SWEEP)
#define DUE (hold && !CLAIMED)
#elif defined(M_NO_RETRY)
#define DUE (mark || hold && !CLAIMED && due)
#else
#define DUE (mark || hold && !CLAIMED)
#endif
#if defined(M_REMOVE_BLIND)
#define MY_MARK true
#elif defined(M_NO_TOKEN)
#define MY_MARK mark
#else
#define MY_MARK (curM & ME)
#endif

active [2] proctype remover() {
end:	do
	:: atomic {
		if
#ifdef M_LIST_FIRST
		:: !at && !CLAIMED -> at = Mark
		:: at == Mark -> setMark(1); curM = curM | ME; at = Remove
#else
#ifdef M_OVERWRITE
		:: !at && (!calm || DUE) -> at = Mark
#else
		:: !at && (!calm || DUE) && mark -> curM = curM | ME; at = List /* adopt a mark that is there */
		:: !at && calm && DUE && !mark -> at = Mark
		:: !at && !calm -> setMark(1); curM = curM | ME; at = List
#endif
		:: at == Mark -> setMark(1); curM = curM | ME; at = List /* a new token; no condition */
#endif
		:: at == List -> at = (CLAIMED -> Unmark : Remove)
#ifdef M_CACHED_LIST
		:: at == List -> at = Remove /* a cache from before any claim */
#endif
		:: at == Remove ->
			if
			:: MY_MARK -> removeHold()
			:: MY_MARK && !calm -> curM = curM | LATE
			:: else
			fi; at = 0
		:: at == Unmark ->
#ifndef M_NO_UNMARK
			if :: mark -> setMark(0) :: else fi;
#endif
			at = 0
		:: at && !calm -> at = 0
		fi;
		if :: !at || at == Unmark -> curM = curM & ~ME :: else fi;
		tidy()
	}
	od
}

#ifdef TEARDOWN
/* X's own controller. TearDownIf may change its answer any number of times. */
active proctype owner() {
end:	do
	:: atomic {
		if
#ifdef M_JUDGE_BEFORE_RECORD
		:: !at && want && !shut && !hold -> at = Record
		:: at == Record -> shut = RECORD; wroteX(); at = Delete
#else
		:: !at && want && !shut -> shut = RECORD; wroteX()
#endif
		:: !at && want && shut == RECORD && !hold -> curX = curX | ME; at = Delete /* both in one copy */
		:: at == Delete -> down = 1; SAFE; at = Release
		:: at == Release -> if :: curX & ME -> shut = TORN; wroteX() :: else fi; at = 0
		:: !at && !want && shut -> down = 0; curX = curX | ME; at = Reopen /* CreateOrUpdate */
		:: at == Reopen ->
			if
			:: curX & ME -> shut = 0; wroteX()
			:: curX & ME && !calm -> lateOpen = 1
			:: else
			fi; at = 0
		:: at && !calm -> at = 0
		fi;
		if :: !at -> curX = curX & ~ME :: else fi;
		tidy()
	}
	od
}
#endif

#define PEOPLE(i) \
	:: !calm && i < USERS && gen[i] < DEL && edits < EDITS -> edits++; gen[i]++; wroteU(i) \
	:: !calm && i < USERS && gen[i] < DEL -> gen[i] = DEL; wroteU(i) \
	:: lateU[i] & 1 -> setClaim(i, 0) \
	:: lateU[i] & 2 -> setClaim(i, 1) \
	:: lateU[i] & 4 -> setClaim(i, 2)

/* People, and writes that land late. */
active proctype world() {
end:	do
	:: atomic { if
	PEOPLE(0)
	PEOPLE(1)
#ifdef TEARDOWN
	:: !calm -> want = !want; wroteX()
	:: lateOpen -> lateOpen = 0; shut = 0; wroteX()
#else
	:: !calm && !term -> term = 1; wroteX()
#endif
	:: !calm && !hold && !term && !shut -> addHold() /* a late hold, or one by a pass that was overtaken */
	:: curM & LATE && mark -> curM = curM & ~LATE; removeHold()
	:: !calm -> setMark(1)         /* a late mark */
	:: !calm && mark -> setMark(0) /* a late clearing of one */
#ifdef M_NO_RETRY
	:: !calm && due -> due = 0 /* a crash forgets the event */
#endif
#ifdef LIVE
	:: !calm -> calm = 1
#endif
	fi; tidy() }
	od
}

#ifdef LIVE
/* Once calm, a step is only taken if there is work. So the only fairness needed is that some step is taken. */
#define WANTED (namesX(gen[0]) || USERS > 1 && namesX(gen[1]))
ltl settles { (<> calm) -> <> [] (!mark && (!hold || WANTED)) }
#endif
