//! A rough copy of the cluster, on which a search for a chain is tried first.
//!
//! Nearly every such search fails, and a real step costs a hundred times as much as one here. The sketch has
//! only each node's cores, memory and GPUs, now and when each reserved job is to start. Whatever it leaves
//! out could only forbid more, so a chain that it cannot find does not exist.

use std::ops::Range;

use smallvec::SmallVec;

use crate::model::{JobId, Lease, NodeId, Rank, Satisfaction, Time};
use crate::sched::pass::{PassTxn, View};
use crate::sched::state::{Amounts, Assignment, ExpectedEnd, JobInfo};

/// A larger cluster is not sketched. Its passes take few real steps anyway.
pub const MAX_NODES: usize = 128;
/// A search that takes more steps than this is left to the real one.
const MAX_STEPS: usize = 2000;

pub struct Sketch {
    /// What is free on each node: first now, and then at the start of each of `reserved` in turn.
    room: Vec<Amounts>,
    nodes: usize,
    reserved: SmallVec<[Reserved; 2]>,
    holders: Vec<Holder>,
    /// For each node, the positions in `holders` of those that hold some of it.
    holders_on: Vec<SmallVec<[usize; 8]>>,
    /// Each job's options stand together here.
    options: Vec<Spot>,
    max_parties: usize,
}

/// An amount on one node.
#[derive(Clone, Copy)]
struct Spot {
    node: usize,
    amounts: Amounts,
}

/// A job that needs a place.
#[derive(Clone)]
struct Seeker {
    /// Its part of [`Sketch::options`]. Absent for a job on several nodes, which is taken to fit somewhere.
    options: Option<Range<usize>>,
    /// It is sure to hold its new place until then.
    holds_until: Time,
}

/// A job that may be asked to give way.
struct Holder {
    job: JobId,
    is_running: bool,
    held: SmallVec<[Spot; 1]>,
    /// A reservation that begins before this does not count on its leases.
    ends: Time,
    seeker: Seeker,
    is_lifted: bool,
}

struct Reserved {
    job: JobId,
    at: Time,
    options: Range<usize>,
}

/// What a job would accept.
pub struct Wish<'a> {
    pub job: &'a JobInfo,
    pub worst: Rank,
    pub least: Satisfaction,
    /// At full speed.
    pub end: ExpectedEnd,
}

/// One search. Every step is undone before it returns.
struct Search<'a> {
    sketch: &'a mut Sketch,
    /// The job that the search is for, which is not bound by its own reservation.
    first: JobId,
    with_moves: bool,
    /// The jobs that are off their leases, and have no new place yet.
    unplaced: SmallVec<[Seeker; 8]>,
    parties: usize,
    steps: usize,
}

impl Sketch {
    /// `holders` are the jobs that may give way, each with whether it is running, and what it would accept.
    pub fn new<'a>(
        txn: &PassTxn,
        holders: impl Iterator<Item = (&'a Assignment, bool, Wish<'a>)>,
    ) -> Self {
        let view = txn.view();
        let cluster = view.cluster();
        let mut sketch = Self {
            room: cluster.ids().map(|node| view.capacity().free_on(node).amounts()).collect(),
            nodes: cluster.len(),
            reserved: SmallVec::new(),
            holders: Vec::new(),
            holders_on: vec![SmallVec::new(); cluster.len()],
            options: Vec::new(),
            max_parties: view.settings().max_chain,
        };
        for reserved in
            txn.reservations().iter().filter(|held| txn.is_waiting(&held.info) && view.keeps(held))
        {
            let Some(at) =
                reserved.start().filter(|_| view.shape(&reserved.info).request.nodes == 1)
            else {
                continue;
            };
            let options = sketch.add_options(&reserved.info, view, |_| true);
            sketch.reserved.push(Reserved { job: reserved.info.id, at, options });
            sketch.room.extend(cluster.ids().map(|node| view.free_at_start_of(reserved, node)));
        }
        for (assignment, is_running, wish) in holders {
            let spot = |lease: &Lease| Spot {
                node: lease.node.index(),
                amounts: Amounts::of(std::slice::from_ref(lease)),
            };
            let holder = Holder {
                job: assignment.info.id,
                is_running,
                held: assignment.allocation.iter().map(spot).collect(),
                ends: assignment.end.latest(),
                seeker: sketch.add_seeker(&wish, txn),
                is_lifted: false,
            };
            for spot in &holder.held {
                sketch.holders_on[spot.node].push(sketch.holders.len());
            }
            sketch.holders.push(holder);
        }
        sketch
    }

    pub fn holder_count(&self) -> usize {
        self.holders.len()
    }

    /// False only if no chain gives the job its wish. It may be waiting, or be one of the holders.
    pub fn might_grant(&mut self, wish: &Wish, with_moves: bool, txn: &PassTxn) -> bool {
        let options_before = self.options.len();
        let seeker = self.add_seeker(wish, txn);
        let own = self.holders.iter().position(|holder| holder.job == wish.job.id);
        let holds_leases = txn.view().assignments().get(wish.job.id).is_some();
        let mut search = Search {
            sketch: self,
            first: wish.job.id,
            with_moves,
            unplaced: [seeker].into_iter().collect(),
            parties: 1,
            steps: 0,
        };
        let is_possible = match own {
            Some(own) => search.without(own, Search::place_the_rest),
            None => holds_leases || search.place_the_rest(),
        };
        self.options.truncate(options_before);
        is_possible
    }

    fn add_seeker(&mut self, wish: &Wish, txn: &PassTxn) -> Seeker {
        let view = txn.view();
        let is_good_enough = |rank| rank <= wish.worst && Satisfaction::of([rank]) >= wish.least;
        let is_on_one_node = view.shape(wish.job).request.nodes == 1;
        // A reserved job may take the place of one that can be preempted.
        let holds_until = if wish.job.preemption.is_allowed {
            Time::MIN
        } else {
            txn.soonest_end(wish.job, wish.end).latest()
        };
        Seeker {
            options: is_on_one_node.then(|| self.add_options(wish.job, view, is_good_enough)),
            holds_until,
        }
    }

    /// Adds the least that the job would take on each node whose best rank is good enough.
    fn add_options(
        &mut self,
        job: &JobInfo,
        view: View,
        is_good_enough: impl Fn(Rank) -> bool,
    ) -> Range<usize> {
        let cluster = view.cluster();
        let shape = view.shape(job);
        let option = |node: NodeId| {
            let demand =
                shape.demand_on(cluster, node).filter(|demand| is_good_enough(demand.rank))?;
            let cores = shape.request.min_cores.unwrap_or(demand.cores).min(demand.cores);
            let amounts =
                Amounts { cores, memory: demand.memory - shape.poolable, gpus: shape.gpus() };
            (cluster.node(node).open && shape.admits(node))
                .then_some(Spot { node: node.index(), amounts })
        };
        let first = self.options.len();
        self.options.extend(cluster.ids().filter_map(option));
        first..self.options.len()
    }

    /// Changes what is free on the spot's node now, and at each reservation that begins before `until`.
    fn change_room(&mut self, spot: Spot, until: Time, change: impl Fn(&mut Amounts, Amounts)) {
        change(&mut self.room[spot.node], spot.amounts);
        for (layer, reserved) in (1..).zip(&self.reserved) {
            if reserved.at < until {
                change(&mut self.room[layer * self.nodes + spot.node], spot.amounts);
            }
        }
    }
}

fn give(room: &mut Amounts, amounts: Amounts) {
    *room += amounts;
}

fn take(room: &mut Amounts, amounts: Amounts) {
    *room -= amounts;
}

impl Search<'_> {
    /// Whether the jobs that have no place can all get one, with every reservation kept.
    fn place_the_rest(&mut self) -> bool {
        let Some(seeker) = self.unplaced.pop() else { return self.keep_reservations() };
        let is_possible = match seeker.options.clone() {
            Some(mut options) => {
                options.any(|option| self.place_on(self.sketch.options[option], &seeker, 0))
            }
            None => self.place_the_rest(),
        };
        self.unplaced.push(seeker);
        is_possible
    }

    /// Lifts the node's holders, from position `from` on, until the spot is free.
    fn place_on(&mut self, spot: Spot, seeker: &Seeker, from: usize) -> bool {
        if !self.sketch.room[spot.node].covers(spot.amounts) {
            return self
                .lift_one(spot.node, from, |search, next| search.place_on(spot, seeker, next));
        }
        self.sketch.change_room(spot, seeker.holds_until, take);
        let is_possible = self.place_the_rest();
        self.sketch.change_room(spot, seeker.holds_until, give);
        is_possible
    }

    /// If a reserved job no longer fits, one more job may leave a node that it could use.
    fn keep_reservations(&mut self) -> bool {
        let Sketch { room, nodes, reserved, options, .. } = &*self.sketch;
        let is_broken = |(layer, reserved): &(usize, &Reserved)| {
            let fits = |spot: &Spot| room[layer * nodes + spot.node].covers(spot.amounts);
            reserved.job != self.first && !options[reserved.options.clone()].iter().any(fits)
        };
        let Some((_, broken)) = (1..).zip(reserved).find(is_broken) else { return true };
        broken.options.clone().any(|option| {
            self.lift_one(self.sketch.options[option].node, 0, |search, _| search.place_the_rest())
        })
    }

    /// Whether `go_on` succeeds with one more of the node's holders lifted. It is given the position after that one's.
    fn lift_one(
        &mut self,
        node: usize,
        from: usize,
        go_on: impl Fn(&mut Self, usize) -> bool,
    ) -> bool {
        if self.parties >= self.sketch.max_parties {
            return false;
        }
        (from..self.sketch.holders_on[node].len()).any(|position| {
            let index = self.sketch.holders_on[node][position];
            let holder = &self.sketch.holders[index];
            if holder.is_lifted || (holder.is_running && !self.with_moves) {
                return false;
            }
            self.steps += 1;
            self.parties += 1;
            self.unplaced.push(holder.seeker.clone());
            let is_possible =
                self.steps > MAX_STEPS || self.without(index, |search| go_on(search, position + 1));
            self.unplaced.pop();
            self.parties -= 1;
            is_possible
        })
    }

    /// Runs `go_on` with the holder off its leases.
    fn without(&mut self, index: usize, go_on: impl FnOnce(&mut Self) -> bool) -> bool {
        self.set_lifted(index, true);
        let is_possible = go_on(self);
        self.set_lifted(index, false);
        is_possible
    }

    fn set_lifted(&mut self, index: usize, is_lifted: bool) {
        let holder = &mut self.sketch.holders[index];
        holder.is_lifted = is_lifted;
        let ends = holder.ends;
        for position in 0..holder.held.len() {
            let spot = self.sketch.holders[index].held[position];
            self.sketch.change_room(spot, ends, if is_lifted { give } else { take });
        }
    }
}
