"""Results as one self-contained page."""

from tamis.report.page import check_report, to_page, write_report

__all__ = ["check_report", "to_page", "write_report"]
