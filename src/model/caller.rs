//! Who is asking, and the lists that say who may.

use super::Name;

/// Who makes a request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub user: Name,
    pub groups: Vec<Name>,
    pub admin: bool,
    /// Known only for a caller on the controller's machine.
    pub uid: Option<u32>,
}

impl Caller {
    /// Who sees only what everyone may.
    pub fn nobody() -> Self {
        Self::named(Name::default())
    }

    /// A user with no groups and no powers.
    pub fn named(user: Name) -> Self {
        Self { user, groups: Vec::new(), admin: false, uid: None }
    }

    /// A job that was submitted while the directory had no name for its user bears their number.
    pub fn is(&self, user: &Name) -> bool {
        self.user == *user || self.uid.is_some_and(|uid| user.parse() == Ok(uid))
    }
}

/// Users, named one by one or by Unix group.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Members {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
}

impl Members {
    pub fn include(&self, caller: &Caller) -> bool {
        self.users.contains(&caller.user) || caller.groups.iter().any(|g| self.groups.contains(g))
    }
}

/// Who may use a QoS class or a partition. Administrators always may.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Access {
    #[default]
    Everyone,
    Only {
        members: Members,
        accounts: Vec<Name>,
    },
}

impl Access {
    /// `accounts` are those that the caller's job names or counts against.
    pub fn allows<'a>(
        &self,
        caller: &Caller,
        mut accounts: impl Iterator<Item = &'a Name>,
    ) -> bool {
        let Self::Only { members, accounts: allowed } = self else { return true };
        caller.admin || members.include(caller) || accounts.any(|name| allowed.contains(name))
    }

    pub fn accounts(&self) -> &[Name] {
        match self {
            Self::Everyone => &[],
            Self::Only { accounts, .. } => accounts,
        }
    }

    pub fn names_groups(&self) -> bool {
        matches!(self, Self::Only { members, .. } if !members.groups.is_empty())
    }
}
