//! Checking the receipts in a package against keys that the reader trusts.

use super::package::{ANSWERS, EXECUTIONS, Package};
use crate::domain::receipt::{ANSWER_FILE, Envelope, PublicKey, RECEIPT_FILE, RECORD_FILE, Statement};

#[derive(Default)]
pub struct CheckedReceipts {
    /// How many hold.
    pub valid: usize,
    /// Each names a file.
    pub problems: Vec<String>,
    /// Each names an answer that rests on an execution which is not in the package.
    pub gaps: Vec<String>,
}

impl CheckedReceipts {
    /// A missing receipt is a problem too, since a forger would simply remove one.
    pub fn of(package: &Package, keys: &[PublicKey]) -> Self {
        let mut checked = Self::default();
        for (kind, main_file) in [(EXECUTIONS, RECORD_FILE), (ANSWERS, ANSWER_FILE)] {
            for id in package.folders(kind) {
                match statement(package, &format!("{kind}/{id}"), keys) {
                    Ok(statement)
                        if statement.id() == id && statement.subjects().any(|(name, _)| name == main_file) =>
                    {
                        checked.compare(package, &format!("{kind}/{id}"), &statement);
                    }
                    Ok(other) => checked.problems.push(format!("{kind}/{id}/{RECEIPT_FILE}: it is for {}", other.id())),
                    Err(why) => checked.problems.push(format!("{kind}/{id}/{RECEIPT_FILE}: {why}")),
                }
            }
        }
        checked
    }

    fn compare(&mut self, package: &Package, folder: &str, statement: &Statement) {
        let before = self.problems.len();
        for (name, signed) in statement.subjects() {
            if package.hash_of(&format!("{folder}/{name}")) != Some(signed) {
                self.problems.push(format!("{folder}/{name}: not what its receipt signs"));
            }
        }
        for (id, signed) in statement.records() {
            match package.hash_of(&format!("{EXECUTIONS}/{id}/{RECORD_FILE}")) {
                Some(hash) if hash == signed => {}
                Some(_) => self.problems.push(format!("{folder}: it was checked against another record of {id}")),
                None => self.gaps.push(format!("{folder}: it rests on {id}, which is not in the package")),
            }
        }
        self.valid += usize::from(self.problems.len() == before);
    }
}

fn statement(package: &Package, folder: &str, keys: &[PublicKey]) -> Result<Statement, &'static str> {
    let receipt = package.text(&format!("{folder}/{RECEIPT_FILE}"));
    Envelope::open(&receipt.ok_or("missing: it was removed, or the record is older than signing")?, keys)
}
