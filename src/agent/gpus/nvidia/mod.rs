//! NVIDIA cards, through NVML, which is loaded at run time.

mod device;
pub mod names;

use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::error::NvmlError;

use super::{Card, Survey};
use crate::model::GpuRole;

/// NVML lists the cards once, when it is opened. While one is at fault it is opened again this often.
const REOPEN_EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Nvidia {
    nvml: Option<Nvml>,
    reopen_at: Option<Instant>,
    /// The last survey's cards. One that stops answering cannot even give its UUID, and is known by this.
    seen: Vec<Card>,
}

impl Nvidia {
    pub fn survey(&mut self) -> Survey {
        if self.reopen_at.take_if(|due| *due <= Instant::now()).is_some() {
            self.nvml = None;
        }
        let survey = match self.list_cards() {
            Ok(survey) => survey,
            // No library means no driver, which is normal.
            Err(NvmlError::LibloadingError(_)) if self.seen.is_empty() => Survey::default(),
            Err(why) => {
                let fault = format!("the NVIDIA driver does not work ({why}): see `nvidia-smi`");
                let mut cards = self.seen.clone();
                for card in &mut cards {
                    card.fault = Some(format!("cannot be used, since {fault}"));
                }
                Survey { cards, samples: Vec::new(), fault: Some(fault) }
            }
        };
        if survey.fault.is_some() || survey.samples.len() < survey.cards.len() {
            self.reopen_at.get_or_insert_with(|| Instant::now() + REOPEN_EVERY);
        }
        self.seen.clone_from(&survey.cards);
        survey
    }

    /// Lists the cards in order of PCI address, as CUDA numbers them under `CUDA_DEVICE_ORDER=PCI_BUS_ID`.
    /// NVML's own order and the device files' minor numbers may each be different.
    fn list_cards(&mut self) -> Result<Survey, NvmlError> {
        let nvml = match &self.nvml {
            Some(nvml) => nvml,
            None => {
                self.nvml.insert(Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init()?)
            }
        };
        let mut survey = Survey::default();
        let mut failures = Vec::new();
        for index in 0..nvml.device_count()? {
            match device::read(nvml, index) {
                Ok(units) => {
                    for (card, sample) in units {
                        survey.cards.push(card);
                        survey.samples.push(sample);
                    }
                }
                Err(why) => failures.push(why),
            }
        }
        set_fabrics(nvml, &mut survey.cards, &self.seen);

        let absence = match failures.first() {
            Some(why) => format!("does not answer ({why})"),
            None => "is no longer there".into(),
        };
        // A card whose address is still in use has been divided or replaced, and is not missing.
        let mut missing = self.seen.clone();
        missing.retain(|old| {
            survey.cards.iter().all(|card| card.uuid != old.uuid && card.address != old.address)
        });
        if failures.len() > missing.len() {
            survey.fault = Some(format!("an NVIDIA card {absence}: see `nvidia-smi`"));
        }
        let withheld = |card| Card { fault: Some(absence.clone()), ..card };
        survey.cards.extend(missing.into_iter().map(withheld));
        survey.cards.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(survey)
    }
}

/// Puts each card on the first fabric to all of whose cards NVLink joins it. Asking about every pair
/// is slow, so it is done only if there is a card that has not been `seen`.
fn set_fabrics(nvml: &Nvml, cards: &mut [Card], seen: &[Card]) {
    let as_seen = |card: &Card| Some(seen.iter().find(|old| old.uuid == card.uuid)?.fabric);
    if cards.iter().all(|card| as_seen(card).is_some()) {
        for card in cards {
            card.fabric = as_seen(card).flatten();
        }
        return;
    }
    let are_linked = |one: &Card, other: &Card| {
        let status = nvml.device_by_index(one.index).and_then(|device| {
            device.p2p_status(&nvml.device_by_index(other.index)?, P2pCapabilitiesIndex::NvLink)
        });
        matches!(status, Ok(P2pStatus::Ok))
    };
    let mut fabrics: Vec<Vec<&mut Card>> = Vec::new();
    for card in cards.iter_mut().filter(|card| card.role == GpuRole::Compute) {
        match fabrics.iter_mut().find(|fabric| fabric.iter().all(|other| are_linked(card, other))) {
            Some(fabric) => fabric.push(card),
            None => fabrics.push(vec![card]),
        }
    }
    for (number, fabric) in (0..).zip(fabrics).filter(|(_, fabric)| fabric.len() > 1) {
        for card in fabric {
            card.fabric = Some(number);
        }
    }
}
