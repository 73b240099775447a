"""Durable workflows with rollback: `docs/workflows.md`."""

from lib_worker.workflow.actions import Action
from lib_worker.workflow.errors import RollbackFailed, WorkflowFailed, WorkflowInDoubt
from lib_worker.workflow.step import define_workflow
from lib_worker.workflow.workflows import Workflow

__all__ = ["Action", "RollbackFailed", "Workflow", "WorkflowFailed", "WorkflowInDoubt", "define_workflow"]
