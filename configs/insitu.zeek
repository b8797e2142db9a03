##! Extract files for insitu, and pass on only those that were seen whole.
##!
##! Zeek writes zeros where packets were lost, and such a file would be judged as if it were the
##! real one. Let insitu watch `complete`, and load this script from local.zeek.

@load base/files/extract

module Insitu;

export {
	## Both folders must exist, on one file system.
	const complete = "/var/spool/zeek-files/complete" &redef;
}

redef FileExtract::prefix = "/var/spool/zeek-files/partial/";
# insitu's scan.max_file_mib.
redef FileExtract::default_limit = 256 * 1024 * 1024;

event file_sniff(f: fa_file, meta: fa_metadata)
	{
	# Most of a network's files are pages, pictures, media and certificates.
	if ( meta?$mime_type && /^(image|audio|video)\/|^text\/html|x509|ocsp/ in meta$mime_type )
		return;

	Files::add_analyzer(f, Files::ANALYZER_EXTRACT, [$extract_filename=f$id]);
	}

event file_state_remove(f: fa_file)
	{
	if ( ! f?$info || ! f$info?$extracted )
		return;

	local path = build_path(FileExtract::prefix, f$info$extracted);
	local is_short = f?$total_bytes && f$seen_bytes < f$total_bytes;
	local is_cut_off = f$info?$extracted_cutoff && f$info$extracted_cutoff;

	if ( f$missing_bytes > 0 || f$info$timedout || is_short || is_cut_off )
		unlink(path);
	else
		rename(path, build_path(complete, f$id));
	}
