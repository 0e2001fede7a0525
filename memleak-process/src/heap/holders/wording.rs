//! Words the way from a holder to its blocks.

use super::{Holding, Linkage, Step, Subject};
use crate::heap::{Group, Kind};

/// A longer way shows its two ends.
const MAX_STEPS: usize = 4;
const UNTRACED: &str = "untraced memory";

impl Holding {
    /// Such as `gateway::g_server -> std::map of 412,000 -> here`. `groups` are the census's, and
    /// `site` names a label. On the way to a label, blocks without a type are "untraced memory".
    pub fn held_through(&self, groups: &[Group], site: &dyn Fn(u32) -> String) -> Option<String> {
        if let Some(path) = &self.runtime_path {
            return Some(path.to_string());
        }
        let ((root, _), goal) = (self.held_by.first()?, self.path.last()?.subject);
        let steps = self.path.iter().enumerate().filter_map(|(index, step)| {
            let is_goal = index + 1 == self.path.len();
            if is_goal && step.linkage == Linkage::None {
                return None;
            }
            Some(match step.subject {
                Subject::Group(group) if groups[group].kind == Kind::MapNode => {
                    format!("std::map of {}", number(step.count))
                }
                _ if is_goal => blocks(step),
                Subject::Label(label) => format!("{} from {}", blocks(step), site(label)),
                Subject::Group(group) => match (&groups[group], goal) {
                    (Group { kind: Kind::Class, type_name: Some(class), .. }, _) => {
                        objects(step, class)
                    }
                    (Group { kind: Kind::ListNode, .. }, _) if step.count > 1 => {
                        format!("list of {}", number(step.count))
                    }
                    (_, Subject::Label(_)) => UNTRACED.into(),
                    (group, _) => sized(step, group),
                },
                Subject::New if matches!(goal, Subject::Label(_)) => UNTRACED.into(),
                Subject::New => "new blocks".into(),
            })
        });
        let mut steps: Vec<_> = steps.collect();
        steps.dedup_by(|step, before| step == before && step == UNTRACED);
        if steps.len() > MAX_STEPS {
            steps.splice(MAX_STEPS / 2..steps.len() - MAX_STEPS / 2, ["...".to_owned()]);
        }
        let steps: String = steps.iter().flat_map(|step| [" -> ", step]).collect();
        Some(format!("{root}{steps} -> here"))
    }
}

fn blocks(step: &Step) -> String {
    match (step.linkage, number(step.count)) {
        (Linkage::List, count) => format!("list of {count}"),
        (Linkage::Tree, count) => format!("{count} linked blocks"),
        (Linkage::None, _) if step.count == 1 => "block".into(),
        (Linkage::None, count) => format!("{count} blocks"),
    }
}

fn objects(step: &Step, class: &str) -> String {
    match (step.linkage, number(step.count)) {
        (Linkage::List, count) => format!("list of {count} {class}"),
        _ if step.count == 1 => class.into(),
        (_, count) => format!("{count} {class}"),
    }
}

fn sized(step: &Step, group: &Group) -> String {
    match (group.size(), step.linkage) {
        _ if group.kind == Kind::PointerArray && step.count == 1 => "array of pointers".into(),
        (Some(size), Linkage::None) => format!("{} of {} bytes", blocks(step), number(size)),
        _ => blocks(step),
    }
}

/// With commas between the thousands.
fn number(value: u64) -> String {
    match value / 1000 {
        0 => value.to_string(),
        thousands => format!("{},{:03}", number(thousands), value % 1000),
    }
}
