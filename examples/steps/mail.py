"""Line ML: invoices that arrive by mail."""

from lib_worker import Dismiss, Fail, Workpiece, define_step


@define_step(slug="ML1_01_find_pdfs", name="Find PDFs")
def find_pdfs(workpiece: Workpiece) -> dict[str, list[str]]:
    """Pass on a message that has a PDF attached, and dismiss the rest."""
    if problem := workpiece.pointer["source"].get("unpack_error"):
        raise Fail(f"Open message.eml by hand: {problem}.")
    pdfs = sorted(path.name for path in workpiece.path.glob("attachments/*") if path.suffix.lower() == ".pdf")
    if not pdfs:
        raise Dismiss("no PDF is attached")
    return {"pdfs": pdfs}
