//! The system calls that a job under bubblewrap may not make: those that reach new kernel surface or other processes.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const DENIED: &[i64] = &[
    libc::SYS_unshare, libc::SYS_setns, libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_chroot,
    libc::SYS_open_tree, libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount, libc::SYS_fspick,
    libc::SYS_mount_setattr, libc::SYS_open_by_handle_at, libc::SYS_name_to_handle_at,
    libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd, libc::SYS_kcmp,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_fanotify_init,
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module, libc::SYS_kexec_load, libc::SYS_reboot,
    libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_syslog, libc::SYS_acct, libc::SYS_quotactl,
    libc::SYS_settimeofday, libc::SYS_clock_settime, libc::SYS_personality,
];

/// On x86-64, this bit selects a second table of the same calls.
const X32: i64 = 0x4000_0000;

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Two filters, as the bytes that bubblewrap loads.
pub(super) fn filters() -> io::Result<[Vec<u8>; 2]> {
    let first_argument = |test, value| SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value);
    let make = || {
        let mut denied: Rules = DENIED.iter().map(|call| (*call, Vec::new())).collect();
        let new_user = libc::CLONE_NEWUSER as u64;
        denied.insert(
            libc::SYS_clone,
            vec![SeccompRule::new(vec![first_argument(SeccompCmpOp::MaskedEq(new_user), new_user)?])?],
        );
        // Other families, such as vsock, are not bound to the network namespace.
        let usual = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        let unusual = usual
            .map(|family| first_argument(SeccompCmpOp::Ne, family as u64))
            .into_iter()
            .collect::<Result<_, _>>()?;
        denied.insert(libc::SYS_socket, vec![SeccompRule::new(unusual)?]);
        // A filter cannot read clone3's flags. ENOSYS makes the C library fall back to clone.
        Ok([compile(denied, libc::EPERM)?, compile(Rules::from([(libc::SYS_clone3, Vec::new())]), libc::ENOSYS)?])
    };
    make().map_err(|error: seccompiler::BackendError| io::Error::other(error))
}

fn compile(mut rules: Rules, errno: i32) -> Result<Vec<u8>, seccompiler::BackendError> {
    if cfg!(target_arch = "x86_64") {
        // ptrace, kexec_load and process_vm_* have numbers of their own there, from 512.
        let twins: Vec<_> = rules.keys().copied().chain(512..548).map(|call| (call | X32, Vec::new())).collect();
        rules.extend(twins);
    }
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        std::env::consts::ARCH.try_into()?,
    )?;
    let program = BpfProgram::try_from(filter)?;
    Ok(program
        .iter()
        .flat_map(|step| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat())
        .collect())
}
